"""Suit a model of the shared engine to its device, where its config leaves that open."""

import copy

from tritonup.backends.served.engine.settings import TASKS, Settings
from tritonup.repository.config import ModelConfig, on_cpu

# With two, one computes while Triton feeds the other. Larger models keep a device busy alone.
_MOST_PARAMETERS_FOR_TWO = {"gpu": 1_000_000_000, "cpu": 200_000_000}
# A CPU gains nothing from a larger batch, and 8 spreads a short queue over both instances.
_CPU_BATCH_SIZES = (8, 32)


def instance_count(parameters: int | None, *, gpu: bool) -> int:
    """For each GPU, or for the CPU."""
    most = _MOST_PARAMETERS_FOR_TWO["gpu" if gpu else "cpu"]
    return 2 if parameters and parameters <= most else 1


def for_device(config: ModelConfig, settings: Settings, *, gpu: bool) -> ModelConfig:
    """A copy of the config, with the instances and batch sizes that it does not set itself."""
    changed = copy.deepcopy(config) if gpu else on_cpu(config)
    gpu = gpu and settings.task != "scikit-learn"
    if not changed.instance_group:
        group = changed.instance_group.add(count=instance_count(settings.parameters, gpu=gpu))
        if not gpu:  # Otherwise it has no kind, so that it also loads where no GPU is found.
            group.kind = group.KIND_CPU
    sizes = changed.dynamic_batching.preferred_batch_size
    if (
        not gpu
        and TASKS[settings.task].inputs
        and config.HasField("dynamic_batching")
        and not sizes
    ):
        sizes.extend(size for size in _CPU_BATCH_SIZES if size <= config.max_batch_size)
    return changed
