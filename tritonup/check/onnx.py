"""A config against its ONNX graph, by the rules of NVIDIA's ONNX Runtime backend."""

import posixpath
from dataclasses import replace
from typing import Any

from tritonup.check.formats import PLACEHOLDERS, sniff
from tritonup.check.onnx_graph import ELEMENTS, Graph, NotOnnx, Port, read_graph
from tritonup.check.report import ModelFindings, type_name, type_number
from tritonup.check.sequences import fed_by_triton, fits
from tritonup.check.signature import FileSignature, Tensor
from tritonup.errors import suggest
from tritonup.repository.findings import quoted, unreadable
from tritonup.repository.pbtxt import Where

_MOST_BYTES = 2**31
_DEFAULT_MAX_BATCH_SIZE = 4


def check_onnx(
    report: ModelFindings, path: str, graph: Graph, declared: FileSignature
) -> FileSignature:
    """Returns the signature with what Triton would take from the graph."""
    if not report.sure("input", "output", "max_batch_size"):
        return declared
    config = report.config
    needed = {
        name: port
        for name, port in graph.inputs.items()
        if not port.optional and name not in graph.initializers
    }
    fed = {*declared.inputs, *fed_by_triton(config)}
    missing = [name for name in needed if name not in fed]
    if config.input and missing and report.sure("sequence_batching", "batch_input"):
        cause = f"{path} needs the input {quoted(missing)}, which the config lacks."
        report.error(("input",), cause, "Add it to `input`.")
    for side, ports in (("input", graph.inputs), ("output", graph.outputs)):
        for index, tensor in enumerate(getattr(config, side)):
            if tensor.name in ports:
                _compare(report, (side, index), path, tensor, ports[tensor.name])
            elif tensor.name:
                fix = suggest(tensor.name, list(ports)[:200]).strip() or f"It has {quoted(ports)}."
                report.error((side, index, "name"), f"{path} has no {side} `{tensor.name}`.", fix)
    if config.input and config.output:
        return declared
    return _completed(report, path, declared, needed, graph.outputs)


def read_onnx(report: ModelFindings, path: str) -> Graph | None:
    """The graph, or else a finding."""
    if report.source.listing.files[path].st_size >= _MOST_BYTES:
        fix = "Save it with `save_as_external_data=True`."
        report.in_file("error", path, "An ONNX file cannot be 2 GiB or larger.", fix)
        return None
    try:
        with report.path(path).open("rb", buffering=512) as stream:
            graph = read_graph(stream)
    except NotOnnx as reason:
        cause = f"It is not an ONNX model: {reason}."
        report.in_file("error", path, cause, "Export or download it again.")
        return None
    except OSError as reason:
        raise unreadable(report.path(path), reason) from None
    for name, least in sorted(graph.external_files.items()):
        _check_weights(report, path, name, least)
    return graph


def _check_weights(report: ModelFindings, path: str, name: str, least: int) -> None:
    listing = report.source.listing
    weights = posixpath.normpath(f"{posixpath.dirname(path)}/{name}")
    if posixpath.normpath(name).startswith(("/", "../")):
        cause = f"Its weights are in `{name}`, and ONNX Runtime reads none outside its folder."
        fix = 'Save it again with `onnx.save(…, save_as_external_data=True, location="weights")`.'
        report.in_file("error", path, cause, fix)
    elif weights not in listing.files and weights not in listing.broken:
        cause = f"Its weights are in `{weights}`, which is missing."
        report.in_file("error", path, cause, "Put that file beside it.")
    elif (
        weights in listing.files
        and (size := listing.files[weights].st_size) < least
        and sniff(report.path(weights)) not in PLACEHOLDERS  # Those have errors of their own.
    ):
        cause = f"It is cut short: it has {size:,} of the {least:,} bytes that {path} needs."
        report.in_file("error", weights, cause, "Copy or download it again.")


def external_files(path: str, graph: Graph) -> list[str]:
    """Where the graph at `path` keeps its weights, below the model's folder."""
    folder = posixpath.dirname(path)
    return sorted(posixpath.normpath(f"{folder}/{name}") for name in graph.external_files)


def _compare(report: ModelFindings, where: Where, path: str, tensor: Any, port: Port) -> None:
    label = f"The {where[0]} `{tensor.name}`"
    if port.element not in ELEMENTS:
        report.error((*where, "name"), *_not_a_tensor(path, port))
        return
    actual = f"TYPE_{ELEMENTS[port.element]}"
    if tensor.data_type and type_name(tensor.data_type) != actual:
        cause = f"{label} is {type_name(tensor.data_type)} here, and {actual} in {path}."
        report.error((*where, "data_type"), cause, f"Write `data_type: {actual}`.")
    scattered = any(tensor.name in made.target_name for made in report.config.batch_output)
    # ONNX Runtime shows an unknown rank as a scalar, and may infer an output's.
    if (
        not port.shape
        or not tensor.dims
        or scattered
        or getattr(tensor, "allow_ragged_batch", False)
    ):
        return
    batched, graph_shape = report.config.max_batch_size > 0, list(port.shape)
    key = "reshape" if tensor.HasField("reshape") else "dims"
    shape = [-1] * batched + list(tensor.reshape.shape if key == "reshape" else tensor.dims)
    if batched and graph_shape[0] != -1:
        fix = "Export with a dynamic batch axis, or set `max_batch_size: 0` and list every dim."
        report.error((*where, key), _cannot_batch(path, port), fix)
        return
    batch = ", with the batch that `max_batch_size` adds" if batched else ""
    cause = f"{label} has the shape {shape} here{batch}, and {graph_shape} in {path}."
    rest = graph_shape[batched:]
    fix = f"Write `dims: {rest}`." if rest else "Write `dims: [ 1 ] reshape { shape: [ ] }`."
    if not fits(shape, graph_shape):
        report.error((*where, key), cause, fix)
    elif where[0] == "output" and shape != graph_shape:
        strict = "NVIDIA's backend refuses that, unless it can infer the size."
        report.warn((*where, key), f"{cause} {strict}", fix)


def _completed(
    report: ModelFindings,
    path: str,
    declared: FileSignature,
    inputs: dict[str, Port],
    outputs: dict[str, Port],
) -> FileSignature:
    config = report.config
    added = [
        *(() if config.input else inputs.values()),
        *(() if config.output else outputs.values()),
    ]
    for port in added:
        if port.element not in ELEMENTS:
            report.in_file("error", path, *_not_a_tensor("the graph", port))
    ports = [*inputs.values(), *outputs.values()]
    fixed = [port for port in ports if port.shape and port.shape[0] != -1]
    if config.max_batch_size > 0 and (stuck := [port for port in fixed if port in added]):
        cause = _cannot_batch(path, stuck[0])
        report.error(("max_batch_size",), cause, "Export with a dynamic batch axis, or remove it.")
    most = declared.max_batch_size
    if most is None and not (config.input or config.output) and all(p.shape for p in ports):
        most = 0 if fixed else _DEFAULT_MAX_BATCH_SIZE

    def tensors(found: dict[str, Port]) -> dict[str, Tensor]:
        return {
            name: Tensor(
                type_number(f"TYPE_{ELEMENTS.get(port.element, 'INVALID')}"),
                () if most is None else (port.shape or ())[bool(most) :],
            )
            for name, port in found.items()
        }

    return replace(
        declared,
        inputs=declared.inputs or tensors(inputs),
        outputs=declared.outputs or tensors(outputs),
        max_batch_size=most,
        decoupled=bool(declared.decoupled),
        complete=True,
    )


def _cannot_batch(path: str, port: Port) -> str:
    return (
        f"`max_batch_size` needs a first dimension that varies, and `{port.name}` has the "
        f"shape {list(port.shape or ())} in {path}."
    )


def _not_a_tensor(place: str, port: Port) -> tuple[str, str]:
    return (
        f"`{port.name}` in {place} is a sequence, a map, or of a type that Triton lacks.",
        "Export plain tensors; for scikit-learn, with the option `zipmap=False`.",
    )
