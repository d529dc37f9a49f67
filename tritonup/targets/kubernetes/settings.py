"""Settings of the `kubernetes` target."""

import re
from typing import Literal, Self

from pydantic import Field, SecretStr, ValidationInfo, field_validator, model_validator

from tritonup.settings.base import ServerSettings
from tritonup.settings.host import image_name
from tritonup.settings.values import Duration, Names, structured
from tritonup.targets.kubernetes import LONGEST_NAME

_OBJECT = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_KEY = rf"({_OBJECT}/)?{_WORD}"
_NUMBER = r"(?=[0-9.]*[1-9])[0-9]{1,6}(\.[0-9]{1,3})?"
_BYTES = (rf"{_NUMBER}[MGT]i?", "a size with a unit, such as 512Mi or 16Gi")
_HOST = r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_URL = (
    rf"https?://(({_HOST}\.){{0,9}}{_HOST}\.?|\[[0-9A-Fa-f:]+\])(:[0-9]{{1,5}})?/?",
    "the storage's address without a login or a bucket, such as https://nyc3.digitaloceanspaces.com",
)
_FORMS = {
    "name": (
        rf"[a-z]([a-z0-9-]{{0,{LONGEST_NAME - 2}}}[a-z0-9])?",
        f"up to {LONGEST_NAME} small letters, digits and hyphens, starting with a letter",
    ),
    "namespace": (r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a namespace's name, in small letters"),
    "service_account": (_OBJECT, "a service account's name, in small letters"),
    "runtime_class": (_OBJECT, "a runtime class's name, such as nvidia"),
    "cpu": (rf"{_NUMBER}m?", "a number of cores, such as 4 or 500m"),
    "memory": _BYTES,
    "shared_memory": _BYTES,
    "scale_metric": (r"[A-Za-z_][A-Za-z0-9_:.-]{0,200}", "`cpu` or a metric's name"),
    "bucket": (r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", "a bucket's name alone, such as my-models"),
    "region": (rf"(?=[A-Za-z]){_HOST}", "a region, such as us-east-1"),
    "storage_url": _URL,
    "storage_url_in_cluster": _URL,
    "storage_key_id": (r"[!-~]{1,256}", "an access key's id, with no space in it"),
}
_LIST_FORMS = {
    "image_pull_secrets": (_OBJECT, "a Secret's name"),
    "node_selector": (rf"{_KEY}=({_WORD})?", "a node's label, such as pool=gpu"),
    "tolerations": (
        rf"{_KEY}(={_WORD})?(:(NoSchedule|PreferNoSchedule|NoExecute))?",
        "a taint, such as dedicated=ml:NoSchedule",
    ),
}


class KubernetesSettings(ServerSettings):
    """A Deployment in a cluster that the user already has."""

    model_config = ServerSettings.model_config | {"coerce_numbers_to_str": True}

    target: Literal["kubernetes"] = "kubernetes"
    context: str | None = Field(
        default=None,
        description="The kubeconfig's context; by default the current one at the first `up`.",
    )
    namespace: str | None = Field(
        default=None, description="A namespace that exists; by default the context's."
    )
    name: str | None = Field(
        default=None, description="Of the Deployment and the Service; by default PROJECT-STACK."
    )
    bucket: str = Field(description="An existing S3 bucket, from which the pods get the release.")
    storage_url: str | None = Field(
        default=None, description="The address of S3-compatible storage; by default AWS's."
    )
    storage_url_in_cluster: str | None = Field(
        default=None, description="The storage's address for the pods, if it is another."
    )
    region: str | None = Field(
        default=None, description="The bucket's region; by default the storage is asked."
    )
    storage_key_id: str | None = Field(
        default=None, description="The access key with which the pods read the bucket."
    )
    storage_secret: SecretStr | None = Field(
        default=None, description="That key's secret. Set it with `--secret`."
    )
    upload_profile: str | None = Field(
        default=None,
        description="The AWS profile with which this computer writes to the bucket. By default "
        "it uses `storageKeyId`, or else your usual AWS credentials.",
    )
    service_account: str | None = Field(
        default=None,
        description="The pods' service account. On EKS its role can replace `storageKeyId`.",
    )
    image: str | None = Field(
        default=None, description="The Triton container image; by default chosen for the models."
    )
    image_pull_secrets: Names = Field(default=(), description="Secrets for a private `image`.")
    replicas: int = Field(
        default=2, ge=1, le=1000, description="The pods; with `maxReplicas`, the fewest."
    )
    max_replicas: int | None = Field(
        default=None, ge=1, le=1000, description="Scale with the load, up to this many pods."
    )
    scale_metric: str = Field(
        default="cpu", description="What scaling follows: `cpu`, or a custom metric of the pods."
    )
    scale_target: float | None = Field(
        default=None,
        gt=0,
        allow_inf_nan=False,
        description="The mean for a pod that scaling aims at. For `cpu` it is in percent of the "
        "request, and 70 by default.",
    )
    gpus: int = Field(default=1, ge=0, le=16, description="For each pod; 0 serves on the CPU.")
    cpu: str = Field(
        default="500m", description="The cores that each pod requests; it may use more."
    )
    memory: str | None = Field(default=None, description="Each pod's memory: request and limit.")
    shared_memory: str = Field(
        default="8Gi", description="The most that `/dev/shm` may hold, within `memory`."
    )
    node_selector: Names = Field(
        default=(), description="Labels that a node must have, each as `key=value`."
    )
    tolerations: Names = Field(
        default=(),
        description="Taints to tolerate besides `nvidia.com/gpu`, each as `key[=value][:Effect]`.",
    )
    runtime_class: str | None = Field(
        default=None, description="The RuntimeClass, where NVIDIA's is not the default, as on k3s."
    )
    run_as_user: int = Field(
        default=1000, ge=0, le=2**31 - 1, description="The user's id in the pods; 0 is root."
    )
    keep_capacity: bool = Field(
        default=True,
        description="An update starts a new pod before it ends an old one, which takes a spare "
        "GPU. With `false` it ends one first, and tries the release on no pod beforehand.",
    )
    schedule_timeout: Duration = Field(
        default="10m",  # type: ignore[assignment]
        description="How long a pod may wait for a node, which the cluster may have to add.",
    )
    drain_timeout: Duration = Field(
        default="30s",  # type: ignore[assignment]
        description="How long a pod that is ended may go on with the requests that it has. "
        "An `app` always gets 30s.",
    )

    @property
    def gpu(self) -> bool:
        return self.gpus > 0

    @property
    def autoscaled(self) -> bool:
        return (self.max_replicas or 0) > self.replicas

    @field_validator("image")
    @classmethod
    def _image_name(cls, value: str | None) -> str | None:
        return value and image_name(value)

    @field_validator(*_FORMS)
    @classmethod
    def _has_its_form(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is None:
            return None
        text = value.strip()
        if info.field_name == "bucket":
            text = text.removeprefix("s3://").rstrip("/")
        form, meaning = _FORMS[str(info.field_name)]
        # The value is not quoted, since an address may hold a password.
        if not re.fullmatch(form, text):
            raise ValueError(f"must be {meaning}")
        return text.rstrip("/") if form == _URL[0] else text

    @field_validator("node_selector", mode="before")
    @classmethod
    def _as_in_a_manifest(cls, value: object) -> object:
        labels = structured(value)
        if not isinstance(labels, dict):
            return value
        # YAML reads these three as no text.
        words = {"True": "true", "False": "false", "None": ""}
        return [
            f"{k}={v if isinstance(v, str) else words.get(str(v), v)}" for k, v in labels.items()
        ]

    @field_validator(*_LIST_FORMS)
    @classmethod
    def _have_their_form(cls, values: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        form, meaning = _LIST_FORMS[str(info.field_name)]
        for value in values:
            if len(value) > 400 or not re.fullmatch(form, value):
                raise ValueError(f"`{value[:64]}` is not {meaning}")
        return values

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.max_replicas or self.replicas) < self.replicas:
            raise ValueError("`maxReplicas` must be at least `replicas`, which is the minimum")
        if self.scale_metric != "cpu" and self.scale_target is None:
            raise ValueError("`scaleMetric` needs a `scaleTarget`, the mean for a pod to aim at")
        # Read as a percentage, a share such as 0.7 would keep the most pods running.
        if self.scale_metric == "cpu" and not 1 < (self.scale_target or 70) < 10**6:
            raise ValueError("`scaleTarget` is in percent of the `cpu` request, such as 70")
        if bool(self.storage_key_id) != bool(self.storage_secret):
            raise ValueError(
                "`storageKeyId` and `storageSecret` go together. Set the second with "
                "`pulumi config set --secret storageSecret`"
            )
        if not (self.storage_key_id or self.service_account):
            raise ValueError(
                "`storageKeyId` is required, with `storageSecret`: the pods need a key to the "
                "bucket, and never get your own AWS credentials. On EKS, a `serviceAccount` with "
                "a role will do"
            )
        return self
