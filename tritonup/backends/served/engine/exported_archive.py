"""What a `torch.export` archive says about its tensors. It needs no installed package."""

import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PLAIN_CONTAINERS = ("builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict")
OLD_PROGRAM = "serialized_exported_program.json"  # Until torch 2.7.
_PROGRAM = re.compile(r"[^/]+/models/model\.json")
_MOST_BYTES = 256 << 20
# By the schema's numbers. NumPy has no bfloat16, number 13, so that travels as float32.
_TYPES = {
    1: "UINT8",
    2: "INT8",
    3: "INT16",
    4: "INT32",
    5: "INT64",
    6: "FP16",
    7: "FP32",
    8: "FP64",
    12: "BOOL",
    13: "FP32",
    28: "UINT16",
    34: "UINT32",
    35: "UINT64",
}
_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.")
_FOREIGN = re.compile(r"(?!(aten|prims?|higher_order|quantized\w*|profiler|export)$)")
_EXPORT = 'torch.export.save(torch.export.export(model.eval(), (example,)), "model.pt2")'


@dataclass(frozen=True)
class Size:
    example: int
    """The size that the model was exported with."""
    formula: str = ""
    """Empty for a size that is fixed. Sizes with the same formula are equal."""
    symbols: frozenset[str] = frozenset()
    least: int = 0
    most: int | None = None


@dataclass(frozen=True)
class Value:
    name: str
    place: int
    """Among the flattened arguments or results, which also count what is no tensor."""
    data_type: str
    sizes: tuple[Size, ...]


@dataclass(frozen=True)
class Archive:
    torch: str
    """The release that wrote it, such as `2.9`."""
    old_layout: bool
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    training: bool
    on_gpu: bool


class _Unfit(ValueError):
    """The archive is sound, and cannot be served."""


def read_archive(path: Path) -> Archive:
    """Raises `ValueError`, with sentences about "it", the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            entry = _program(archive)
            return _describe(json.loads(archive.read(entry)), entry.filename == OLD_PROGRAM)
    except _Unfit:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ValueError("It is damaged or cut short. Copy or download it again.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError):
        raise ValueError(
            "Its program is not in a form that tritonup knows. Export it again with torch 2.8 or "
            f"later:\n  {_EXPORT}"
        ) from None


def _program(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    for entry in archive.infolist():
        if entry.filename == OLD_PROGRAM or _PROGRAM.fullmatch(entry.filename):
            if entry.file_size > _MOST_BYTES:
                raise _Unfit("Its graph is larger than the limit of 256 MiB. Export a smaller one.")
            return entry
    what = "It holds no exported program called `model`."
    if any("data/aotinductor/" in name for name in archive.namelist()):
        what = "It is an AOTInductor package, which is compiled for one kind of machine."
    raise _Unfit(f"{what} Save the program itself, and add that:\n  {_EXPORT}")


def _describe(program: Any, old_layout: bool) -> Archive:
    module = program["graph_module"]
    graph, specs = module["graph"], module["signature"]
    call = module["module_call_graph"][0]["signature"]
    _refuse_foreign_code(graph, json.loads(call["in_spec"])[1])

    def value(name: str, place: int, argument: Any) -> Value:
        tensor = graph["tensor_values"][argument["as_tensor"]["name"]]
        if tensor["dtype"] not in _TYPES:
            raise _Unfit(f"`{name}` is of a type that Triton lacks. Export it with real numbers.")
        sizes = tuple(_size(size, program["range_constraints"]) for size in tensor["sizes"])
        return Value(name, place, f"TYPE_{_TYPES[tensor['dtype']]}", sizes)

    arguments = _of_user(specs["input_specs"], "user_input", "constant_input")
    if any(kind.startswith("as_sym") for argument in arguments for kind in argument):
        raise _Unfit("It takes a number that varies. Pass it as a tensor, and export it again.")
    inputs = tuple(
        value(str(argument["as_tensor"]["name"]), place, argument)
        for place, argument in enumerate(arguments)
        if "as_tensor" in argument
    )
    results = _of_user(specs["output_specs"], "user_output")
    names = _names(json.loads(call["out_spec"])[1], module.get("treespec_namedtuple_fields") or {})
    outputs = tuple(
        value(name, place, result)
        for place, (name, result) in enumerate(zip(names, results, strict=True))
        if "as_tensor" in result
    )
    if not inputs or not outputs:
        side = "returns" if inputs else "takes"
        raise _Unfit(f"It {side} no tensor. Export a module that takes and returns tensors.")
    major, minor = map(int, program["torch_version"].split(".")[:2])
    on_gpu = any(tensor["device"]["type"] == "cuda" for tensor in graph["tensor_values"].values())
    training = any(map(_trains, graph["nodes"]))
    return Archive(f"{major}.{minor}", old_layout, inputs, outputs, training, on_gpu)


def _refuse_foreign_code(graph: Any, arguments: Any) -> None:
    """What would load only with the code that defines it."""
    for kind in _containers(arguments):
        if kind not in PLAIN_CONTAINERS:
            raise _Unfit(
                f"It takes a `{kind}`. Export a module whose arguments are tensors, or tuples, "
                "lists and dicts of them."
            )
    for node in graph["nodes"]:
        if (operator := _OPERATOR.match(node["target"])) and _FOREIGN.match(operator[1]):
            raise _Unfit(
                f"It uses `{node['target']}`, which is not part of torch. Load it in a Python "
                "model that imports that operator's package: `tritonup add --python NAME`."
            )


def _containers(tree: Any) -> Iterator[str]:
    if tree["type"]:
        yield tree["type"]
    for child in tree["children_spec"]:
        yield from _containers(child)


def _of_user(specs: list[Any], *kinds: str) -> list[Any]:
    """Weights are inputs of the graph too, and changed buffers are outputs."""
    return [spec[kind].get("arg", {}) for spec in specs for kind in kinds if kind in spec]


def _size(size: Any, ranges: Any) -> Size:
    if "as_int" in size:
        return Size(int(size["as_int"]))
    text, hint = size["as_expr"]["expr_str"], size["as_expr"].get("hint") or {}
    formula = _SYMBOL.sub(r"\1", text)
    bounds = ranges.get(formula, {})
    least, most = int(bounds.get("min_val") or 0), bounds.get("max_val")
    return Size(
        int(hint.get("as_int", max(least, 2))),
        formula,
        frozenset(_SYMBOL.findall(text)),
        least if least > 2 else 0,  # torch records 2 where it lets 0 and 1 through.
        most and int(most),
    )


def _names(tree: Any, named_tuples: Any) -> list[str]:
    """A name for each result: its keys and positions, joined."""

    def paths(node: Any, above: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        if not node["type"]:
            yield above
            return
        children = node["children_spec"]
        for key, child in zip(_keys(node, named_tuples), children, strict=True):
            yield from paths(child, above if len(children) == 1 and key == "0" else (*above, key))

    names = ["_".join(path) for path in paths(tree, ())]
    names = [name if name[:1].isalpha() else f"output_{name}".rstrip("_") for name in names]
    return names if len(set(names)) == len(names) else [f"output_{n}" for n in range(len(names))]


def _keys(node: Any, named_tuples: Any) -> list[str]:
    count, keys = len(node["children_spec"]), node["context"]
    if node["type"] == "collections.namedtuple":
        keys = named_tuples.get(keys, {}).get("field_names")
    elif isinstance(keys, str) and keys.startswith("["):
        keys = json.loads(keys)
    if isinstance(keys, list) and keys and isinstance(keys[0], list):
        keys = keys[0]  # A dataclass lists the fields that are set, and then those that are None.
    return [
        str(key)
        for key in (keys if isinstance(keys, list) and len(keys) == count else range(count))
    ]


def _trains(node: Any) -> bool:
    if not re.search(r"dropout|batch_norm", node["target"]):
        return False
    given = {each["name"]: each["arg"] for each in node["inputs"]}
    active = given.get("train") or given.get("training") or {}
    return bool(active.get("as_bool")) and given.get("p", {}).get("as_float") != 0
