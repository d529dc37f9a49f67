"""Read an ONNX graph's inputs and outputs from protobuf's wire format, seeking past the weights.

The field numbers are those of onnx.proto, which never change.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_KINDS = (_VARINT, _BYTES, *_FIXED_SIZES)
_MOST_HEAD = 20  # A key and a length.
_CHUNK = 256
_MOST_TEXT = 1 << 16
_Span = tuple[int, int]
# ONNX's element types, by Triton's names for them.
ELEMENTS = {
    1: "FP32",
    2: "UINT8",
    3: "INT8",
    4: "UINT16",
    5: "INT16",
    6: "INT32",
    7: "INT64",
    8: "STRING",
    9: "BOOL",
    10: "FP16",
    11: "FP64",
    12: "UINT32",
    13: "UINT64",
    16: "BF16",
}


class NotOnnx(Exception):
    """Its message says what is wrong with the bytes."""


@dataclass(frozen=True)
class Port:
    name: str
    element: int
    """ONNX's number for the type; 0 for a sequence or a map."""
    shape: tuple[int, ...] | None
    """With -1 for a size that varies; None when even the rank is not stated."""
    optional: bool
    labels: tuple[str, ...] = ()
    """The name of each size, or nothing for a size without one."""


class Versions(NamedTuple):
    """Of the format, and of the two standard sets of operators."""

    ir: int = 0
    opset: int = 0
    ml: int = 0


@dataclass
class Graph:
    inputs: dict[str, Port] = field(default_factory=dict)
    outputs: dict[str, Port] = field(default_factory=dict)
    initializers: set[str] = field(default_factory=set)
    external_files: dict[str, int] = field(default_factory=dict)
    """Each with the number of bytes that it must at least have."""
    versions: Versions = field(default_factory=Versions)


def read_graph(stream: BinaryIO, *, nodes: bool = False) -> Graph:
    """Raises `NotOnnx`. `nodes` also finds the external files of constants and subgraphs."""
    wire = _Wire(stream)
    span, versions = _model(wire, stream.seek(0, os.SEEK_END))
    graph = Graph(versions=versions)
    for number, value in wire.fields(span):
        if number in (11, 12):
            port = _port(wire, value)
            (graph.inputs if number == 11 else graph.outputs)[port.name] = port
        elif number == 5:
            _note_weights(wire, value, graph)
        elif number == 15:  # A sparse initializer, whose first field is its values.
            _note_weights(wire, wire.last(value).get(1), graph)
        elif number == 1 and nodes:
            graph.external_files = _in_node(wire, value, graph.external_files)
    return graph


def read_versions(stream: BinaryIO) -> Versions:
    """Raises `NotOnnx`. It reads nothing of the graph."""
    return _model(_Wire(stream), stream.seek(0, os.SEEK_END))[1]


def _model(wire: "_Wire", size: int) -> tuple[_Span, Versions]:
    model, opsets = {}, {}
    for number, value in wire.fields((0, size)):
        model[number] = value
        if number == 8:
            entry = wire.last(value)
            opsets[wire.text(entry.get(1)) or "ai.onnx"] = entry.get(2)
    if not isinstance(span := model.get(7), tuple):
        raise NotOnnx("it has no graph")
    if not opsets:
        raise NotOnnx("it names no operator set")
    numbers = (model.get(1), opsets.get("ai.onnx"), opsets.get("ai.onnx.ml"))
    return span, Versions(*(each if isinstance(each, int) else 0 for each in numbers))


def _in_node(wire: "_Wire", node: int | _Span, known: dict[str, int]) -> dict[str, int]:
    inner, pending = Graph(external_files=known), [node]
    while pending:
        attributes = [value for number, value in wire.fields(pending.pop()) if number == 5]
        for number, value in [pair for each in attributes for pair in wire.fields(each)]:
            if number in (5, 10):  # One tensor, or one of several.
                _note_weights(wire, value, inner)
            for part, item in wire.fields(value) if number in (6, 11) else ():  # Graphs.
                if part == 1:
                    pending.append(item)
                elif part == 5:
                    _note_weights(wire, item, inner)
    return inner.external_files


def _note_weights(wire: "_Wire", tensor: int | _Span | None, graph: Graph) -> None:
    external = {}
    for number, value in wire.fields(tensor):
        if number == 8:
            graph.initializers.add(wire.text(value))
        elif number == 13:
            entry = wire.last(value)
            external[wire.text(entry.get(1))] = wire.text(entry.get(2))
    if (location := external.get("location")) is not None:
        counts = (external.get(key, "")[:20] for key in ("offset", "length"))
        end = sum(int(count) for count in counts if count.isdecimal())
        graph.external_files[location] = max(end, graph.external_files.get(location, 0))


def _port(wire: "_Wire", value_info: int | _Span) -> Port:
    info = wire.last(value_info)
    kind = wire.last(info.get(2))
    optional = 9 in kind
    if optional:
        kind = wire.last(wire.last(kind[9]).get(1))
    tensor = wire.last(kind.get(1))
    dims = [wire.last(dim) for number, dim in wire.fields(tensor.get(2)) if number == 1]
    shape = None
    if 2 in tensor:
        sizes = [dim.get(1) for dim in dims]
        shape = tuple(size if isinstance(size, int) and size < 2**63 else -1 for size in sizes)
    element = tensor.get(1)
    name, labels = wire.text(info.get(1)), tuple(wire.text(dim.get(2)) for dim in dims)
    return Port(name, element if isinstance(element, int) else 0, shape, optional, labels)


class _Wire:
    """A message is the span of its bytes, which are read only when asked for."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def fields(self, message: int | _Span | None) -> Iterator[tuple[int, int | _Span]]:
        position, end = message if isinstance(message, tuple) else (0, 0)
        chunk, chunk_at = b"", 0
        while position < end:
            if (at := position - chunk_at) + _MOST_HEAD > len(chunk):
                self._stream.seek(position)
                chunk, chunk_at, at = (
                    self._stream.read(_CHUNK).ljust(_MOST_HEAD, b"\xff"),
                    position,
                    0,
                )
            # Most fields are nodes, whose key and length take a byte each.
            key, used = (chunk[at], at + 1) if chunk[at] < 0x80 else _varint(chunk, at)
            number, kind = key >> 3, key & 7
            if not number or kind not in _KINDS:
                raise NotOnnx("its bytes are not protobuf")
            if kind & 1:
                value, used = 0, used + _FIXED_SIZES[kind]
            else:
                value, used = (
                    (chunk[used], used + 1) if chunk[used] < 0x80 else _varint(chunk, used)
                )
            start = chunk_at + used
            position = start + (value if kind == _BYTES else 0)
            if position > end:
                raise NotOnnx("it is cut short")
            yield number, (start, position) if kind == _BYTES else value

    def last(self, message: int | _Span | None) -> dict[int, int | _Span]:
        return dict(self.fields(message))

    def text(self, span: int | _Span | None) -> str:
        start, end = span if isinstance(span, tuple) else (0, 0)
        self._stream.seek(start)
        return self._stream.read(min(end - start, _MOST_TEXT)).decode(errors="replace")


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for place, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, start + place + 1
    raise NotOnnx("it is cut short")
