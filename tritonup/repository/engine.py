"""How many instances of a model the shared engine runs, where its config leaves that open."""

from tritonup.backends.served.engine.settings import Settings
from tritonup.repository.config import ModelConfig

# With two, one computes while Triton feeds the other. Larger models keep a device busy alone.
_MOST_PARAMETERS_FOR_TWO = {"gpu": 1_000_000_000, "cpu": 200_000_000}
# A CPU gains nothing from a larger batch, and 8 spreads a short queue over both instances.
_CPU_BATCH_SIZES = (8, 32)


def instance_count(parameters: int | None, *, gpu: bool) -> int:
    """For each GPU, or for the CPU."""
    most = _MOST_PARAMETERS_FOR_TWO["gpu" if gpu else "cpu"]
    return 2 if parameters and parameters <= most else 1


def for_device(config: ModelConfig, settings: Settings, *, gpu: bool) -> ModelConfig:
    """A copy of a config that has no `instance_group`, with one."""
    changed = type(config)()
    changed.CopyFrom(config)
    gpu = gpu and settings.task != "scikit-learn"
    group = changed.instance_group.add(count=instance_count(settings.parameters, gpu=gpu))
    if not gpu:  # Otherwise it has no kind, so that it also loads where no GPU is found.
        group.kind = group.KIND_CPU
    batching = changed.dynamic_batching
    shared = not gpu and group.count > 1 and changed.HasField("dynamic_batching")
    if shared and not batching.preferred_batch_size:
        batching.preferred_batch_size.extend(
            size for size in _CPU_BATCH_SIZES if size <= changed.max_batch_size
        )
    return changed
