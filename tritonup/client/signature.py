"""What a model takes and gives."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TensorSpec:
    """One input or output."""

    name: str
    datatype: str
    """The protocol's name for it, such as FP32 or BYTES."""
    shape: tuple[int, ...]
    """With the batch dimension, if there is one. Any size fits -1."""
    optional: bool = False


@dataclass(frozen=True)
class Signature:
    """A model's tensors, and how it must be called."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    batched: bool = False
    decoupled: bool = False
    stateful: bool = False
    max_batch_size: int = 0
    has_text_ids: bool = False
    """Whether the id of a sequence is a string, and not a number."""

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Signature":
        """From a model config as JSON, with the field names of `config.pbtxt`."""
        batched = int(config.get("max_batch_size", 0)) > 0

        def spec(tensor: Mapping[str, Any]) -> TensorSpec:
            datatype = tensor["data_type"].removeprefix("TYPE_").replace("STRING", "BYTES")
            batch = (-1,) if batched and not tensor.get("is_shape_tensor") else ()
            shape = (*batch, *map(int, tensor.get("dims", ())))
            return TensorSpec(tensor["name"], datatype, shape, tensor.get("optional", False))

        controls = config.get("sequence_batching", {}).get("control_input", ())
        kinds = (control for tensor in controls for control in tensor.get("control", ()))
        return cls(
            name=config.get("name", ""),
            inputs=tuple(map(spec, config.get("input", ()))),
            outputs=tuple(map(spec, config.get("output", ()))),
            batched=batched,
            decoupled=config.get("model_transaction_policy", {}).get("decoupled", False),
            stateful="sequence_batching" in config,
            max_batch_size=int(config.get("max_batch_size", 0)),
            has_text_ids=any(control.get("data_type") == "TYPE_STRING" for control in kinds),
        )

    @property
    def required_inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(spec for spec in self.inputs if not spec.optional)

    @property
    def generates_text(self) -> bool:
        """Whether it has the contract of the vLLM backend."""
        return (
            self.decoupled
            and [spec.name for spec in self.required_inputs] == ["text_input"]
            and any(spec.name == "text_output" for spec in self.outputs)
        )
