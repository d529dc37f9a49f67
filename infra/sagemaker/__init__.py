"""The `sagemaker` target: a real-time endpoint on AWS."""

from infra.sagemaker.component import SageMaker

__all__ = ["SageMaker"]
