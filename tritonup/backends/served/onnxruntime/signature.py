"""Completes a model's configuration from its ONNX graph, and checks one against the other."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..config import Config, fed_names

_DEFAULT_MAX_BATCH_SIZE = 4  # Triton's own default for a model that can batch.
_RENAMED = {"float": "FP32", "double": "FP64", "float16": "FP16"}


@dataclass(frozen=True)
class Port:
    """An input or output of the graph, as ONNX Runtime describes it."""

    name: str
    type: str
    shape: Sequence[int | str | None]
    optional: bool = False

    @property
    def data_type(self) -> str:
        element = self.type.removeprefix("optional(").removeprefix("tensor(").rstrip(")")
        if "(" in element or element.startswith(("bfloat", "float8", "complex")):
            raise ValueError(
                f"{self.name!r} is a {self.type}, which this backend cannot serve. Export the "
                "model with plain tensors (for scikit-learn, set the option zipmap=False)."
            )
        return "TYPE_" + _RENAMED.get(element, element.upper())

    @property
    def dims(self) -> list[int]:
        return [size if isinstance(size, int) else -1 for size in self.shape]


def complete(config: Config, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
    """Fill in a config that lists no inputs or no outputs."""
    required = [port for port in inputs if not port.optional]
    can_batch = all(port.dims[:1] == [-1] for port in (*required, *outputs))
    # Tensors that are listed with all of the graph's dimensions leave no room for a batch.
    ranks = {port.name: len(port.dims) for port in (*inputs, *outputs)}
    listed = [*config["input"], *config["output"]]
    unbatched = any(len(_shape(tensor)) == ranks.get(tensor["name"]) for tensor in listed)
    if can_batch and not unbatched and config["max_batch_size"] == 0:
        config["max_batch_size"] = _DEFAULT_MAX_BATCH_SIZE
    if config["max_batch_size"] > 1 and "sequence_batching" not in config:
        config.setdefault("dynamic_batching", {})
    for side, ports in (("input", required), ("output", outputs)):
        if not config[side]:
            config[side] = [_entry(port, batched=config["max_batch_size"] > 0) for port in ports]


def check(config: Config, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
    """Refuse at load a config with which no request could succeed."""
    fed = fed_names(config)
    for port in inputs:
        if not port.optional and port.name not in fed:
            raise ValueError(f"The model needs the input {port.name!r}. Add it to config.pbtxt.")
    scattered = {name for out in config.get("batch_output", []) for name in out["target_name"]}
    for side, ports in (("input", inputs), ("output", outputs)):
        known = {port.name: port for port in ports}
        for tensor in config[side]:
            name = tensor["name"]
            if name not in known:
                raise ValueError(f"The model has no {side} {name!r}. It has {list(known)}.")
            if tensor["data_type"] != known[name].data_type:
                raise ValueError(
                    f"config.pbtxt says that {name!r} is {tensor['data_type']}, "
                    f"but the model has {known[name].data_type}. Change its data_type."
                )
            if not tensor.get("allow_ragged_batch") and name not in scattered:
                _check_shape(tensor, known[name], batched=config["max_batch_size"] > 0)


def _check_shape(tensor: Config, port: Port, *, batched: bool) -> None:
    shape = [-1] * batched + _shape(tensor)
    # ONNX Runtime shows an unknown rank as no dimensions, just like a scalar.
    if port.dims and (
        len(shape) != len(port.dims)
        or any(fixed not in (-1, size) for size, fixed in zip(shape, port.dims, strict=True))
    ):
        batch = ", with the batch that max_batch_size adds" if batched else ""
        raise ValueError(
            f"config.pbtxt gives {port.name!r} the shape {shape}{batch}, but the model has "
            f"{port.dims}. Change its dims or max_batch_size."
        )


def _shape(tensor: Config) -> list[int]:
    shape = tensor["reshape"].get("shape", []) if tensor.get("reshape") else tensor["dims"]
    return [int(size) for size in shape]


def _entry(port: Port, *, batched: bool) -> Config:
    dims = port.dims[batched:]
    entry: Config = {"name": port.name, "data_type": port.data_type, "dims": dims or [1]}
    if not dims and batched:
        entry["reshape"] = {"shape": []}
    return entry
