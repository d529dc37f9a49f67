"""Settings of the `sagemaker` target."""

from typing import Literal

from pydantic import Field

from tritonup.settings.guard import GuardSettings


class SageMakerSettings(GuardSettings):
    """A SageMaker real-time endpoint."""

    target: Literal["sagemaker"] = "sagemaker"
    instance_type: str = Field(default="ml.g4dn.xlarge", description="The instance type.")
