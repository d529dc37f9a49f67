"""Settings of the `sagemaker` target."""

import re
from datetime import timedelta
from typing import Literal, Self

from packaging.version import VERSION_PATTERN
from pydantic import Field, ValidationInfo, field_validator, model_validator

from tritonup.settings.guard import GuardSettings
from tritonup.settings.values import Duration, Names, Usd

_RETENTIONS = (1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653)
_PIN = re.compile(rf"[a-z0-9][\w.-]*=={VERSION_PATTERN}", re.VERBOSE | re.IGNORECASE)
_REGION = (r"[a-z]{2,4}(-[a-z]+)+-[0-9]", "an AWS region, such as us-east-1")
_FORMS = {
    "region": _REGION,
    "month_region": _REGION,
    "instance_type": (r"ml\.[a-z0-9-]+\.[a-z0-9]+", "an instance type, such as ml.g4dn.xlarge"),
    "image_python": (r"3\.[1-9][0-9]", 'a Python version from "3.10" on, in quotes'),
    "image_cuda": (r"1[23](\.[0-9]+)*", "a version of CUDA 12 or 13, such as 12.9"),
}


class SageMakerSettings(GuardSettings):
    """A SageMaker real-time endpoint."""

    target: Literal["sagemaker"] = "sagemaker"
    region: str | None = Field(
        default=None, description="The AWS region; by default `aws:region`, or else your profile's."
    )
    instance_type: str = Field(default="ml.g4dn.xlarge", description="The instance type.")
    instance_hourly_usd: Usd | None = Field(
        default=None, description="What one instance costs; by default AWS's list price."
    )
    replicas: int = Field(
        default=1, ge=1, le=100, description="The instances; with `maxReplicas`, the fewest."
    )
    max_replicas: int | None = Field(
        default=None, ge=1, le=100, description="Scale with the load, up to this many instances."
    )
    invocations_per_replica: int = Field(
        default=600,
        gt=0,
        description="The requests a minute for each instance that scaling aims at.",
    )
    image: str = Field(
        default="25.04",
        description="A release of AWS's Triton image, or the URI of your own image in ECR.",
    )
    image_python: str | None = Field(
        default=None, description="The image's Python; by default that of the release in its tag."
    )
    image_cuda: str | None = Field(
        default=None, description="The image's CUDA; by default that of the release in its tag."
    )
    image_packages: Names = Field(
        default=("numpy==1.26.4",),
        description="Python packages that the image has, which are therefore not bundled.",
    )
    inference_ami_version: str | None = Field(
        default=None, description="The host's image; by default one whose driver suits the CUDA."
    )
    download_timeout: Duration = Field(
        default="20m",  # type: ignore[assignment]
        description="How long an instance may take to fetch and unpack the archive; 1m to 1h.",
    )
    load_timeout: Duration = Field(
        default="20m",  # type: ignore[assignment]
        description="How long the models may take to load, downloads included; 1m to 1h.",
    )
    month_region: str | None = Field(
        default=None,
        description="The region that keeps the record of `monthlyBudgetUsd`; by default us-east-1.",
    )
    log_retention_days: int = Field(default=14, description="How long CloudWatch keeps the logs.")

    @property
    def most_replicas(self) -> int:
        return self.max_replicas or self.replicas

    @field_validator(*_FORMS)
    @classmethod
    def _has_its_form(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is None:
            return None
        form, meaning = _FORMS[str(info.field_name)]
        if not re.fullmatch(form, text := value.strip().lower()):
            raise ValueError(f"`{text[:64]}` is not {meaning}")
        return text

    @field_validator("image_packages")
    @classmethod
    def _pins(cls, pins: tuple[str, ...]) -> tuple[str, ...]:
        for pin in pins:
            if not _PIN.fullmatch(pin):
                raise ValueError(f"`{pin[:64]}` is not a name and a version, such as torch==2.9.0")
        return pins

    @field_validator("download_timeout", "load_timeout")
    @classmethod
    def _within_sagemakers_range(cls, value: timedelta) -> timedelta:
        if not timedelta(minutes=1) <= value <= timedelta(hours=1):
            raise ValueError("SageMaker allows from 1m to 1h")
        return value

    @field_validator("log_retention_days")
    @classmethod
    def _offered_by_cloudwatch(cls, days: int) -> int:
        if days not in _RETENTIONS:
            raise ValueError(f"must be one of {', '.join(map(str, _RETENTIONS))}")
        return days

    @model_validator(mode="after")
    def _a_range(self) -> Self:
        if self.most_replicas < self.replicas:
            raise ValueError("`maxReplicas` must be at least `replicas`, which is the minimum")
        return self
