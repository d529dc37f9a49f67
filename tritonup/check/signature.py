"""What a model takes and gives once Triton has completed its config, as far as can be told."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from tritonup.repository.source import ModelFolder


@dataclass(frozen=True)
class Tensor:
    data_type: int
    """0 when it is not known."""
    dims: tuple[int, ...]
    """Without the batch; empty when they are not known."""
    optional: bool = False
    listed_twice: bool = False


@dataclass(frozen=True)
class FileSignature:
    inputs: dict[str, Tensor] = field(default_factory=dict)
    outputs: dict[str, Tensor] = field(default_factory=dict)
    max_batch_size: int | None = None
    decoupled: bool | None = None
    complete: bool = False
    """Whether the backend adds no tensor to these."""


def declared(source: ModelFolder, *, completed: bool) -> FileSignature:
    """What the config says. With `completed`, the backend may add to it."""
    config, sure = source.config, source.document.sure
    if not (sure("input") and sure("output")):
        return FileSignature()
    batch_known = sure("max_batch_size") and (config.max_batch_size > 0 or not completed)
    decoupled = config.model_transaction_policy.decoupled
    return FileSignature(
        _by_name(config.input),
        _by_name(config.output),
        config.max_batch_size if batch_known else None,
        decoupled if decoupled or (sure("model_transaction_policy") and not completed) else None,
        complete=not completed,
    )


def _by_name(listed: Iterable[Any]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for tensor in listed:
        if first := tensors.get(tensor.name):
            # Triton counts each required entry, and no request can then have enough of them.
            twice = first.listed_twice or not getattr(tensor, "optional", False)
            tensors[tensor.name] = replace(first, listed_twice=twice)
        elif tensor.name:
            optional = getattr(tensor, "optional", False)
            tensors[tensor.name] = Tensor(tensor.data_type, tuple(tensor.dims), optional)
    return tensors
