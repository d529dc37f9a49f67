"""Turn what a person types into a model's tensors, and tensors back into JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.utils import triton_to_np_dtype

from tritonup.client.base import Tensors
from tritonup.client.signature import Signature, TensorSpec
from tritonup.errors import InferenceError, suggest


def parse_value(signature: Signature, text: str) -> Tensors:
    """Text for a model that takes one string; else JSON, keyed by name for several inputs."""
    required = signature.required_inputs
    if len(required) == 1 and required[0].datatype == "BYTES":
        return {required[0].name: to_tensor(required[0], text)}
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise InferenceError(f"The value is not JSON. {describe(signature)}") from None
    if not isinstance(value, dict):
        if len(required) != 1:
            raise InferenceError(f"Give a JSON object, keyed by input. {describe(signature)}")
        value = {required[0].name: value}
    return to_tensors(signature, value)


def to_tensors(signature: Signature, values: Mapping[str, Any]) -> Tensors:
    """Each input's value as a tensor of the type and shape that the model wants."""
    specs = {spec.name: spec for spec in signature.inputs}
    for name in values:
        if name not in specs:
            raise InferenceError(
                f"There is no input `{name}`.{suggest(name, specs)} {describe(signature)}"
            )
    for spec in signature.required_inputs:
        if spec.name not in values:
            raise InferenceError(f"The input `{spec.name}` is missing. {describe(signature)}")
    return {name: to_tensor(specs[name], value) for name, value in values.items()}


def to_tensor(spec: TensorSpec, value: Any) -> NDArray[Any]:
    """`value`, a scalar or nested lists, with the dimensions that it leaves out put in."""
    array = _typed(spec, value)
    missing = (1,) * (len(spec.shape) - array.ndim)
    shapes = [(*missing, *array.shape), (*array.shape, *missing)]
    # A flat list fills a shape that leaves only one way to do so.
    block = math.prod(size for size in spec.shape if size != -1)
    if array.ndim == 1 and spec.shape.count(-1) <= 1 and block and array.size % block == 0:
        shapes.append(tuple(array.size // block if size == -1 else size for size in spec.shape))
    for shape in shapes:
        fits = len(shape) == len(spec.shape) and math.prod(shape) == array.size
        if fits and all(want in (-1, got) for want, got in zip(spec.shape, shape, strict=True)):
            return array.reshape(shape)
    raise InferenceError(
        f"`{spec.name}` has the shape {list(spec.shape)}, and the value has {list(array.shape)}."
    )


def to_json(outputs: Tensors) -> dict[str, Any]:
    """Tensors as nested lists: bytes as text, and floats in their shortest exact form."""

    def plain(item: Any) -> Any:
        if isinstance(item, np.ndarray):
            return [plain(inner) for inner in item] if item.ndim else plain(item[()])
        if isinstance(item, bytes):
            return item.decode(errors="backslashreplace")
        if isinstance(item, np.floating):
            return float(str(item))
        return item.item() if isinstance(item, np.generic) else item

    return {name: plain(array) for name, array in outputs.items()}


def describe(signature: Signature) -> str:
    """A sentence that lists the model's inputs."""
    inputs = ", ".join(
        f"`{s.name}` {s.datatype} {list(s.shape)}" for s in signature.required_inputs
    )
    return f"`{signature.name}` takes {inputs or 'no required input'}."


def _typed(spec: TensorSpec, value: Any) -> NDArray[Any]:
    wrong = InferenceError(f"`{spec.name}` takes {spec.datatype} values, in rows of equal length.")
    try:
        items = np.array(value, dtype=object)
        flat = items.ravel().tolist()
        if spec.datatype == "BYTES":
            if not all(isinstance(item, str | bytes) for item in flat):
                raise wrong
            # Arguments that are not UTF-8 reach Python as surrogates.
            encoded = [
                i.encode(errors="surrogateescape") if isinstance(i, str) else i for i in flat
            ]
            return np.array(encoded, dtype=object).reshape(items.shape)
        if not all(isinstance(item, int | float) for item in flat):
            raise wrong
        with np.errstate(over="raise", invalid="raise"):
            array: NDArray[Any] = items.astype(triton_to_np_dtype(spec.datatype))
    except (ValueError, ArithmeticError):
        raise wrong from None
    if array.dtype.kind != "f" and array.ravel().tolist() != flat:
        raise wrong  # The conversion cut a fraction off or wrapped around.
    return array
