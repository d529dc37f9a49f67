"""The `sagemaker` target: a real-time endpoint on AWS."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infra.sagemaker.component import SageMaker

__all__ = ["SageMaker"]


def __getattr__(name: str) -> object:
    # Each start of the dynamic providers imports this package, and needs none of the component.
    if name not in __all__:
        raise AttributeError(name)
    from infra.sagemaker.component import SageMaker

    return SageMaker
