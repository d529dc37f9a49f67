"""A TorchScript archive. It names the arguments of `forward`, and records no output's shape."""

import ast
import shlex
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from tritonup.add.draft import AddError, Draft
from tritonup.add.files.options import Options, Stated
from tritonup.add.files.pickles import NotPickle, list_stream
from tritonup.add.files.tensors import (
    Port,
    all_vary_first,
    batch_size,
    describing_files,
    likely_shape,
    sample_notes,
)
from tritonup.check.torchscript import read_forward
from tritonup.repository.findings import quoted

_TEXTS = "List[str]"
_ARGUMENTS = ("Tensor", "Optional[Tensor]", _TEXTS)
_TENSORS_BY_NAME = "Dict[str, Tensor]"
_STORAGES = {
    "Float": "FP32",
    "Double": "FP64",
    "Half": "FP16",
    "BFloat16": "BF16",
    "Bool": "BOOL",
    "Long": "INT64",
    "Int": "INT32",
    "Short": "INT16",
    "Char": "INT8",
    "Byte": "UINT8",
}
_WRAP = "Wrap it in a module that takes tensors and returns a tuple of them, or use `torch.export`."


def draft_torchscript(path: Path, name: str, options: Options) -> Draft:
    if not (forward := read_forward(path)):
        raise AddError(
            f"{path} is TorchScript without a `forward` that can be read. Save a module that has "
            "one: `torch.jit.script(model).save(…)`."
        )
    arguments = {each.arg: _type(each.annotation) for each in forward.args.args[1:]}
    keyed = list(arguments.values()) == [_TENSORS_BY_NAME]
    for argument, kind in () if keyed else arguments.items():
        if kind not in _ARGUMENTS:
            raise AddError(f"{path} takes `{argument}: {kind}`, which Triton cannot feed. {_WRAP}")
    if not arguments:
        raise AddError(f"The `forward` of {path} takes no input. {_WRAP}")
    results = _results(path, forward.returns)
    traced = {} if keyed else _traced(path, list(arguments))
    stated = {tensor.name: tensor for tensor in options.inputs}
    if not keyed and (unknown := stated.keys() - arguments.keys()):
        raise AddError(
            f"{path} has `forward({', '.join(arguments)})`, with no {quoted(sorted(unknown))}. "
            "Name each `--input` after its argument."
        )
    names = list(stated) or ["KEY"] if keyed else list(arguments)
    known = [stated.get(key) or traced.get(key) for key in names]
    inputs = [_port(tensor, traced) for tensor in known if tensor and tensor.shape is not None]
    outputs = [_port(tensor, {}) for tensor in options.outputs if tensor.shape is not None]
    if len(inputs) < len(names) or len(outputs) < max(1, len(options.outputs)):
        raise _ask(path, {key: arguments.get(key, "") for key in names}, known, results)
    if results and len(outputs) > len(results):
        raise AddError(f"{path} returns only {len(results)} of them. Leave out an `--output`.")
    for port, kind in (
        *((port, arguments.get(port.name, "Tensor")) for port in inputs),
        *zip(outputs, results, strict=False),
    ):
        if (kind == _TEXTS) != (port.data_type == "TYPE_STRING"):
            raise AddError(
                f"`{port.name}` is a `{kind}` in {path}. Use STRING for `{_TEXTS}`, and only there."
            )
    fixed = not all_vary_first([*inputs, *outputs])
    most, notes = batch_size(options, "not every tensor's shape starts with -1" * fixed)
    files = describing_files(
        "pytorch",
        inputs,
        outputs,
        most,
        comment="The inputs are named after the arguments of `forward` in 1/model.pt.\n"
        "The outputs are in the order of its results.",
        requirements=options.requirements,
    )
    notes += sample_notes(files, inputs, guessed=not traced)
    if not results or "Optional[Tensor]" in arguments.values():
        notes.append(
            "NVIDIA's PyTorch backend, which the GPU images have, refuses optional arguments and "
            f"results that are a dict or a list. {_WRAP}"
        )
    return Draft(name, "a TorchScript model", {**files, "1/model.pt": path}, tuple(notes))


def _type(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation) if annotation else "Tensor"


def _results(path: Path, returned: ast.expr | None) -> list[str]:
    """The type of each result; none if only running the model would tell how many there are."""
    kind = _type(returned)
    if kind in (_TENSORS_BY_NAME, "List[Tensor]") or kind.startswith("__torch__."):
        return []  # The last is a named tuple.
    kinds = [kind]
    if isinstance(returned, ast.Subscript) and kind.startswith("Tuple["):
        kinds = [_type(item) for item in getattr(returned.slice, "elts", [returned.slice])]
    if not kinds or not set(kinds) <= {"Tensor", _TEXTS}:
        raise AddError(f"{path} returns `{kind[:200]}`, which Triton cannot carry. {_WRAP}")
    return kinds


def _traced(path: Path, arguments: list[str]) -> dict[str, Stated]:
    """The example inputs that `torch.jit.trace` keeps."""
    try:
        with zipfile.ZipFile(path) as archive:
            root = archive.namelist()[0].partition("/")[0]
            with archive.open(f"{root}/traced_inputs.pkl") as stream:
                # Each container is the first argument of a call that tags it with its type.
                examples = list_stream(stream).root.arguments[0]["forward"].arguments[0]
        found = {}
        for name, tensor in zip(arguments, examples, strict=True):
            storage, _, shape = tensor.arguments[:3]
            kind = _STORAGES[storage[1].origin[1].removesuffix("Storage")]
            found[name] = Stated(name, f"TYPE_{kind}", tuple(map(int, shape)))
    except (NotPickle, LookupError, TypeError, ValueError, AttributeError):
        return {}
    except (zipfile.BadZipFile, zlib.error, RuntimeError):
        return {}
    return found


def _port(tensor: Stated, traced: dict[str, Stated]) -> Port:
    shape = tensor.shape or ()
    seen = traced[tensor.name].shape or () if tensor.name in traced else ()
    if len(seen) != len(shape):
        seen = likely_shape(tensor.name, shape)
    example = tuple(like if size == -1 else size for size, like in zip(shape, seen, strict=True))
    return Port(tensor.name, tensor.data_type, shape, example)


def _ask(
    path: Path, inputs: dict[str, str], known: Sequence[Stated | None], results: Sequence[str]
) -> AddError:
    """With the options to fill in."""
    words = []
    for (name, kind), tensor in zip(inputs.items(), known, strict=True):
        if tensor and tensor.shape is not None:
            rest = f"{tensor.data_type.removeprefix('TYPE_')}:{','.join(map(str, tensor.shape))}"
        else:
            rest = _blank(kind)
        words += ["--input", f"{name}:{rest}"]
    names = ["output"] if len(results) == 1 else [f"output_{n}" for n in range(len(results))]
    for name, kind in zip(names or ["KEY"], results or [""], strict=True):
        words += ["--output", f"{name}:{_blank(kind)}"]
    lacking = "its outputs" if all(known) else "its tensors"
    return AddError(
        f"TorchScript does not record the types and shapes of {lacking}, so {path} needs these "
        f"options:\n  {shlex.join(words)}\nFill in each word in capitals, as in `FP32:-1,1000`. "
        "Write -1 for a size that varies, and start every shape with -1 if the model takes batches."
    )


def _blank(kind: str) -> str:
    return "STRING:-1" if kind == _TEXTS else "TYPE:SHAPE"
