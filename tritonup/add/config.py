"""Write a config.pbtxt that a person can read and edit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from google.protobuf import text_encoding

from tritonup.add.draft import lines_file


@dataclass(frozen=True)
class Tensor:
    name: str
    data_type: str
    """As the config spells it, such as `TYPE_FP32`."""
    dims: Sequence[int]
    """Of one item, if the model takes batches. Any size fits -1."""
    reshape: Sequence[int] | None = None
    """The shape that the model itself has, where it differs: `()` for a scalar."""
    optional: bool = False
    label_filename: str = ""


def write_config(
    backend: str,
    inputs: Sequence[Tensor] = (),
    outputs: Sequence[Tensor] = (),
    *,
    max_batch_size: int = 0,
    comment: str = "",
    parameters: Mapping[str, str] | None = None,
    more: Sequence[str] = (),
) -> bytes:
    """A model that takes batches gets dynamic batching. `more` has whole lines for the end.

    It has no `name`, so that the folder can be renamed.
    """
    head = [f"# {line}".rstrip() for line in comment.splitlines()]
    head.append(f"backend: {quote(backend)}")
    if max_batch_size:
        head.append(f"max_batch_size: {max_batch_size}")
    tensors = [*_tensors("input", inputs), *_tensors("output", outputs)]
    if tensors and max_batch_size:
        tensors.insert(
            0, "# `dims` is the shape of one item. A request puts the batch's size first."
        )
    batching = ["# Requests from different clients share a batch.", "dynamic_batching { }"]
    settings = [
        f"parameters {{ key: {quote(key)}, value: {{ string_value: {quote(value)} }} }}"
        for key, value in (parameters or {}).items()
    ]
    parts = (head, tensors, batching if max_batch_size else [], [*settings, *more])
    return b"\n".join(lines_file(part) for part in parts if part)


def quote(text: str) -> str:
    """A string of the protobuf text format."""
    return f'"{text_encoding.CEscape(text.encode(), as_utf8=True)}"'


def _tensors(side: str, tensors: Sequence[Tensor]) -> list[str]:
    entries = ",\n".join(f"  {{ {', '.join(_fields(tensor))} }}" for tensor in tensors)
    return [f"{side} [", entries, "]"] if tensors else []


def _fields(tensor: Tensor) -> list[str]:
    fields = [f"name: {quote(tensor.name)}", f"data_type: {tensor.data_type}"]
    fields.append(f"dims: {_shape(tensor.dims)}")
    if tensor.reshape is not None:
        fields.append(f"reshape: {{ shape: {_shape(tensor.reshape)} }}")
    if tensor.optional:
        fields.append("optional: true")
    if tensor.label_filename:
        fields.append(f"label_filename: {quote(tensor.label_filename)}")
    return fields


def _shape(dims: Sequence[int]) -> str:
    return f"[ {', '.join(map(str, dims))} ]" if dims else "[ ]"
