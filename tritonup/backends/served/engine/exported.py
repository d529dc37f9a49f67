"""The task `torch-export`: a `.pt2` archive as a function from arrays to arrays."""

import json
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch._export.serde import serialize
from torch.export.passes import move_to_device_pass
from torch.utils import _pytree as pytree

from ..batching import Model, Tensors
from ..config import Config
from .exported_archive import PLAIN_CONTAINERS, Archive, Value, read_archive


def load(path: Path, config: Config, device: str) -> Model:
    try:
        archive = read_archive(path)
    except ValueError as reason:
        raise ValueError(f"{path.name} cannot be served. {reason}") from None
    _check_config(config, archive, path.name)
    try:
        program = _load_program(path)
    except Exception as error:
        fix = "Export it with the server's version, or pin the other in requirements.txt."
        if archive.on_gpu and not torch.cuda.is_available():
            fix = "It was exported on a GPU, and there is none here. Export `model.cpu()`."
        raise ValueError(
            f"{path.name} was exported with torch {archive.torch}, and did not load with torch "
            f"{torch.__version__}. {fix}"
        ) from error
    return _Program(move_to_device_pass(program, device), archive, device)


def _load_program(path: Path) -> Any:
    """Results of a class that is not here, such as transformers' outputs, become tuples."""
    read_tree = serialize.treespec_loads

    def plain(node: dict[str, Any]) -> dict[str, Any]:
        if "children_spec" in node and node["type"] not in (None, *PLAIN_CONTAINERS):
            return {**node, "type": "builtins.tuple", "context": "null"}
        return node

    def read_plain_tree(text: str) -> Any:
        return read_tree(json.dumps(json.loads(text, object_hook=plain)))

    # From a stream, since torch minds the suffix of a path.
    with patch.object(serialize, "treespec_loads", read_plain_tree), path.open("rb") as stream:
        return torch.export.load(stream)


def _check_config(config: Config, archive: Archive, file: str) -> None:
    for side, values in (("input", archive.inputs), ("output", archive.outputs)):
        actual = {value.name: value.data_type for value in values}
        listed = {tensor["name"]: tensor["data_type"] for tensor in config[side]}
        if listed.items() - actual.items() or (side == "input" and listed != actual):
            raise ValueError(
                f"config.pbtxt has the {side}s {listed}, and {file} has {actual}. Make them "
                "agree, or add the file again with `tritonup add`."
            )


class _Program:
    def __init__(self, program: Any, archive: Archive, device: str) -> None:
        self._module, self._device = program.module(), device
        for node in self._module.graph.nodes:
            if node.target is torch.ops.aten.embedding.default:
                node.target = _look_up
        self._module.recompile()
        self._layout = program.call_spec.in_spec
        self._inputs = archive.inputs
        self._places = {value.name: value.place for value in archive.outputs}
        nodes = {node.name: node for node in program.graph.nodes if node.op == "placeholder"}
        self._types = {value.name: nodes[value.name].meta["val"].dtype for value in self._inputs}
        # Arguments that are not tensors keep the values that they were exported with.
        self._arguments = [
            getattr(spec.arg, "value", None)
            for spec in program.graph_signature.input_specs
            if spec.kind.name == "USER_INPUT"
        ]

    def __call__(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        arguments, seen = list(self._arguments), dict[str, tuple[str, int]]()
        for value in self._inputs:
            array = inputs[value.name] if value.sizes else inputs[value.name].reshape(())
            _check_shape(value, array.shape, seen)
            arguments[value.place] = torch.from_numpy(array).to(
                self._device, self._types[value.name]
            )
        positional, named = pytree.tree_unflatten(arguments, self._layout)
        try:
            with torch.inference_mode():
                results = pytree.tree_leaves(self._module(*positional, **named))
        except (AssertionError, IndexError) as error:  # The program's guards, or a bad index.
            raise ValueError(f"The model cannot take this input: {error}") from None
        return {name: _to_array(results[self._places[name]]) for name in wanted}


def _look_up(weight: Any, indices: Any, *more: Any, **options: Any) -> Any:
    """On a GPU, an index past its table would end every later call too."""
    if ((indices < 0) | (indices >= len(weight))).any():
        raise IndexError(f"index out of range for a table of {len(weight)} rows.")
    return torch.ops.aten.embedding.default(weight, indices, *more, **options)


def _check_shape(value: Value, shape: tuple[int, ...], seen: dict[str, tuple[str, int]]) -> None:
    """In the request's own terms, which torch's guards do not use."""
    if len(shape) != len(value.sizes):
        raise ValueError(f"`{value.name}` must have {len(value.sizes)} dimensions.")
    for axis, (size, given) in enumerate(zip(value.sizes, shape, strict=True)):
        here = f"dimension {axis} of `{value.name}`"
        other, equal = seen.setdefault(size.formula, (here, given))
        if not size.formula:
            rule = f"be {size.example}" if given != size.example else ""
        elif given < size.least:
            rule = f"be at least {size.least}"
        elif size.most is not None and given > size.most:
            rule = f"be at most {size.most}"
        else:
            rule = f"equal {other}, which is {equal}" if given != equal else ""
        if rule:
            raise ValueError(f"The size of {here} is {given}, and must {rule}.")


def _to_array(tensor: Any) -> NDArray[Any]:
    tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
    # A copy, because the result may be a buffer that the model's next call overwrites.
    return np.array(tensor.detach().cpu().numpy(), order="C", ndmin=1)
