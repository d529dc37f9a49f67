"""Which image serves the models, and the host that suits it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tritonup.backends.served.engine.settings import BACKEND as ENGINE
from tritonup.errors import SettingsError
from tritonup.targets.sagemaker.gpus import has_gpu, require_supported

if TYPE_CHECKING:
    from tritonup.targets.sagemaker.settings import SageMakerSettings

_REPOSITORY = "sagemaker-tritonserver"
_RELEASES = (
    "23.12",
    "24.01",
    "24.03",
    "24.05",
    "24.09",
    "25.04",
    "25.09",
    "26.03",
    "26.04",
    "26.05",
)
_USUAL_REGIONS = (
    *("us-east-1", "us-east-2", "us-west-1", "us-west-2", "ca-central-1", "sa-east-1"),
    *("eu-west-1", "eu-west-2", "eu-west-3", "eu-central-1", "eu-north-1", "ap-south-1"),
    *("ap-northeast-1", "ap-northeast-2", "ap-southeast-1", "ap-southeast-2"),
)
_REGISTRIES = dict.fromkeys(_USUAL_REGIONS, "763104351884") | {
    "af-south-1": "626614931356",
    "ap-east-1": "871362719292",
    "ap-east-2": "975050140332",
    "ap-northeast-3": "364406365360",
    "ap-south-2": "772153158452",
    "ap-southeast-3": "907027046896",
    "ap-southeast-4": "457447274322",
    "ap-southeast-5": "550225433462",
    "ap-southeast-6": "633930458069",
    "ap-southeast-7": "590183813437",
    "ca-west-1": "204538143572",
    "eu-central-2": "380420809688",
    "eu-south-1": "692866216735",
    "eu-south-2": "503227376785",
    "il-central-1": "780543022126",
    "me-central-1": "914824155844",
    "me-south-1": "217643126080",
    "mx-central-1": "637423239942",
}
# The regions that lack the earlier releases, and the first that each has.
_FIRST_RELEASES = {
    **dict.fromkeys(("ap-east-2", "ap-south-2", "ap-southeast-4", "ap-southeast-5"), "25.04"),
    **dict.fromkeys(("ap-southeast-7", "eu-central-2", "eu-south-2", "me-central-1"), "25.04"),
    "mx-central-1": "25.04",
    "ap-southeast-6": "25.09",
}
# By CUDA's major version. The default host's driver is too old, and the newest hangs on CUDA 12.
_HOSTS = {12: "al2-ami-sagemaker-inference-gpu-3-1", 13: "al2023-ami-sagemaker-inference-gpu-4-1"}
_BACKENDS = ("dali", "ensemble", "fil", "onnxruntime", "openvino", "python", "pytorch", "tensorrt")
_RELEASE = r"2[0-9]\.(?:0[1-9]|1[0-2])"
_URI = re.compile(
    r"(?P<registry>[0-9]{12})\.dkr\.ecr\.(?P<region>[a-z0-9-]+)\.amazonaws\.com(\.cn)?/"
    r"(?P<repository>[a-z0-9][a-z0-9._/-]*)(:(?P<tag>[\w.-]+))?(@sha256:[0-9a-f]{64})?"
)


@dataclass(frozen=True)
class EndpointImage:
    """An image in ECR, and what tritonup knows of its inside."""

    uri: str
    registry: str
    repository: str
    stock: bool
    """Whether it is AWS's own."""
    release: str
    """NVIDIA's `yy.mm`, or empty when the tag does not tell."""
    python: str
    cuda: int | None
    """The major version; `None` on an instance without a GPU."""
    packages: tuple[str, ...]
    host: str | None
    """The `InferenceAmiVersion`."""

    def lacks(self, backend: str) -> bool:
        """Whether it is known not to have the backend. The engine travels with its models."""
        tensorflow = ("tensorflow",) if self.release < "25.03" else ()
        return self.stock and backend not in (*_BACKENDS, *tensorflow, ENGINE)

    @property
    def streams(self) -> bool:
        """Whether its SageMaker front end may be able to serve a decoupled model."""
        return not self.release or self.release > "24.09"

    @property
    def runs_activate(self) -> bool:
        """Whether its Python backend is known to run an environment's `bin/activate`."""
        return "" < self.release < "25.08"


def choose_image(settings: SageMakerSettings, region: str) -> EndpointImage:
    """The image that the settings name. Raises `SettingsError` for one that cannot work."""
    gpu = has_gpu(settings.instance_type)
    uri = settings.image.strip()
    if stock := re.fullmatch(rf"({_RELEASE})(-py3)?", uri):
        uri = _stock_uri(stock[1], region) + ("" if gpu else "-cpu")
    parts = _URI.fullmatch(uri)
    if not parts:
        raise SettingsError(
            f"`image` is neither a release of AWS's Triton image ({', '.join(_RELEASES)}) nor a "
            "URI in ECR, the only registry from which SageMaker pulls. "
            "`tritonup docs sagemaker` shows how to copy an image there."
        )
    if parts["region"] != region:
        raise SettingsError(
            f"`image` is in {parts['region']}, and SageMaker pulls only from the endpoint's "
            f"region. Push it to ECR in {region}."
        )
    release = "".join(re.findall(rf"(?<![0-9.]){_RELEASE}(?![0-9])", parts["tag"] or "")[:1])
    cuda = _cuda(settings, release) if gpu else None
    if cuda:
        own_host = bool(settings.inference_ami_version)
        require_supported(settings.instance_type, release, cuda, own_host=own_host)
    return EndpointImage(
        uri=uri,
        registry=parts["registry"],
        repository=parts["repository"],
        stock=(parts["registry"], parts["repository"]) == (_REGISTRIES.get(region), _REPOSITORY),
        release=release,
        python=settings.image_python or ("3.10" if "" < release < "24.11" else "3.12"),
        cuda=cuda,
        packages=settings.image_packages,
        host=settings.inference_ami_version or (_HOSTS[cuda] if cuda else None),
    )


def _stock_uri(release: str, region: str) -> str:
    if region not in _REGISTRIES:
        raise SettingsError(
            f"tritonup knows of no Triton image from AWS in `{region}`. Check `region`, or set "
            "`image` to the URI of an image in ECR there."
        )
    # A later release may exist by now. SageMaker checks that before it rents anything.
    offered = [one for one in _RELEASES if one >= _FIRST_RELEASES.get(region, "")]
    if release not in offered and release < offered[-1]:
        raise SettingsError(
            f"AWS has no Triton image {release} in {region}. "
            f"Set `image` to one of {', '.join(offered)}."
        )
    return f"{_REGISTRIES[region]}.dkr.ecr.{region}.amazonaws.com/{_REPOSITORY}:{release}-py3"


def _cuda(settings: SageMakerSettings, release: str) -> int:
    if settings.image_cuda:
        return int(settings.image_cuda.partition(".")[0])
    if not release:
        raise SettingsError(
            "The tag of `image` names no Triton release, such as 25.09, so the host's driver "
            "cannot be matched to it. Run `pulumi config set imageCuda VERSION`."
        )
    return 13 if release >= "25.08" else 12
