"""An ONNX model, with the files in which it keeps its weights."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tritonup.add.draft import AddError, Draft
from tritonup.add.files.options import Options, Stated
from tritonup.add.files.tensors import (
    Port,
    all_vary_first,
    batch_size,
    describing_files,
    likely_shape,
    sample_notes,
)
from tritonup.check import onnx_graph
from tritonup.check.formats import ModelFormat, sniff
from tritonup.check.onnx_graph import ELEMENTS, Graph, NotOnnx, read_graph
from tritonup.check.sequences import fits
from tritonup.errors import suggest
from tritonup.repository.findings import quoted

_FILE = "model.onnx"
# What exporters call a size that they could not work out.
_UNNAMED = re.compile(r"|\?|unk__[0-9]+|.*_dim_[0-9]+")
_PLAIN_TENSORS = "Export plain tensors; for scikit-learn, with the option `zipmap=False`."


def draft_onnx(path: Path, name: str, options: Options) -> Draft:
    graph = _read(path)
    needed = {
        key: port
        for key, port in graph.inputs.items()
        if not port.optional and key not in graph.initializers
    }
    given = {key: port for key, port in graph.outputs.items() if port.element in ELEMENTS}
    unfit = [key for key, port in needed.items() if port.element not in ELEMENTS]
    left_out = [key for key in graph.outputs if key not in given]
    if unfit or (left_out and not given):
        raise AddError(
            f"{quoted(unfit or left_out)} in {path} is a sequence, a map, or of a type that "
            f"Triton lacks. {_PLAIN_TENSORS}"
        )
    if not needed or not given:
        raise AddError(f"{path} has no {'output' if needed else 'input'}. Export it again.")
    inputs = _with_examples(_ports(path, "input", needed, options.inputs), needed)
    outputs = _ports(path, "output", given, options.outputs)
    obstacle = ""
    if not all_vary_first([*inputs, *outputs]):
        obstacle = "the model was not exported with a first dimension that varies in every tensor"
    tied = _one_batch([*needed.values(), *given.values()])
    most, notes = batch_size(options, obstacle, tied=tied)
    files = describing_files(
        "onnxruntime",
        inputs,
        outputs,
        most,
        comment=f"The tensors are those of 1/{_FILE}.",
        requirements=options.requirements,
    )
    notes += sample_notes(files, inputs, guessed=True)
    if left_out:
        notes.append(f"Triton cannot carry the output {quoted(left_out)}. {_PLAIN_TENSORS}")
    copies = {f"1/{_FILE}": path, **_weights(path, graph)}
    return Draft(name, "an ONNX model", {**files, **copies}, tuple(notes))


def _read(path: Path) -> Graph:
    if path.stat().st_size >= 2**31:
        raise AddError(
            f"{path} is 2 GiB or larger, which an ONNX file cannot be. Save it with "
            "`save_as_external_data=True`."
        )
    try:
        with path.open("rb", buffering=512) as stream:
            return read_graph(stream, nodes=True)
    except NotOnnx as reason:
        raise AddError(
            f"{path} is not an ONNX model: {reason}. Export or download it again."
        ) from None


def _ports(
    path: Path, side: str, found: Mapping[str, onnx_graph.Port], stated: Sequence[Stated]
) -> list[Port]:
    """`stated` fills in what the graph leaves open."""
    wishes = {tensor.name: tensor for tensor in stated}
    for key in wishes.keys() - found.keys():
        fix = suggest(key, list(found)[:200]) or f" It has {quoted(found)}."
        raise AddError(f"{path} has no {side} `{key}`.{fix}")
    ports = []
    for key, port in found.items():
        kind, shape = ELEMENTS[port.element], port.shape
        if wish := wishes.get(key):
            suits = shape is None or wish.shape is None or fits(list(wish.shape), list(shape))
            if wish.data_type != f"TYPE_{kind}" or not suits:
                actual = kind if shape is None else f"{kind} {list(shape)}"
                raise AddError(f"`{key}` is {actual} in {path}. Make `--{side}` agree with it.")
            shape = shape if wish.shape is None else wish.shape
        if shape is None:
            raise AddError(
                f"{path} does not give the shape of its {side} {quoted([key])}. State it, with "
                f"-1 for a size that varies, as in `--{side} {key}:{kind}:-1,10`."
            )
        ports.append(Port(key, f"TYPE_{kind}", shape))
    return ports


def _with_examples(inputs: list[Port], found: Mapping[str, onnx_graph.Port]) -> list[Port]:
    """Sizes of one name are equal."""
    labelled = [(port, found[port.name].labels or ("",) * len(port.shape)) for port in inputs]
    named = {
        label: size
        for port, labels in labelled
        for label, size in zip(labels, port.shape, strict=True)
        if size != -1
    }
    result = []
    for port, labels in labelled:
        likely = likely_shape(port.name, port.shape, labels)
        example = tuple(
            named.setdefault(label, size) if label and free == -1 else size
            for label, size, free in zip(labels, likely, port.shape, strict=True)
        )
        result.append(replace(port, example=example))
    return result


def _one_batch(ports: Sequence[onnx_graph.Port]) -> bool:
    first = {port.labels[0] for port in ports if port.labels}
    named = {label for label in first if not _UNNAMED.fullmatch(label)}
    return len(named) <= 1 and not any(named.intersection(port.labels[1:]) for port in ports)


def _weights(path: Path, graph: Graph) -> dict[str, Path]:
    copies = {}
    for location, needed in sorted(graph.external_files.items()):
        place = posixpath.normpath(location)
        if place.startswith(("/", "../")) or place in (".", "..", _FILE) or "\0" in place:
            raise AddError(
                f"{path} keeps weights in {location[:200]!r}, which cannot lie beside {_FILE}. "
                'Save it again with `save_as_external_data=True, location="weights.data"`.'
            )
        source = path.parent / place
        if not source.is_file():
            raise AddError(
                f"{path} keeps its weights in {source}, which is missing. Put that file there."
            )
        if (found := sniff(source)) in (ModelFormat.LFS, ModelFormat.ANNEX):
            raise AddError(f"{source} is {found.value[0]}. {found.value[1]}")
        if (size := source.stat().st_size) < needed:
            raise AddError(
                f"{source} is cut short: it has {size:,} of {needed:,} bytes. Copy or download "
                "it again."
            )
        copies[f"1/{place}"] = source
    return copies
