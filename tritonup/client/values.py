"""Turn what a person types into a model's tensors, and tensors back into JSON."""

import base64
import json
import math
import secrets
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.utils import triton_to_np_dtype

from tritonup.client.base import Tensors
from tritonup.client.signature import Signature, TensorSpec
from tritonup.errors import InferenceError, suggest

_NUMBERS = (int, float, np.number, np.bool_)


def parse_value(signature: Signature, text: str) -> Tensors:
    """Text for a model that takes one string; else JSON, keyed by name for several inputs."""
    required = signature.required_inputs
    if len(required) == 1 and takes_one_text(required[0]):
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


def takes_one_text(spec: TensorSpec) -> bool:
    return spec.datatype == "BYTES" and all(size in (-1, 1) for size in spec.shape)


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
    array = _of_bytes(spec, value) if isinstance(value, bytes) else _typed(spec, value)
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
    """Tensors as nested lists of what strict JSON holds, with floats in their shortest form."""
    return {name: _nested(array) for name, array in outputs.items()}


def to_stream_request(signature: Signature, inputs: Tensors) -> dict[str, Any]:
    """The inputs of a decoupled model. Over HTTP they travel as flat JSON, without shapes."""
    for spec in signature.inputs:
        if spec.name not in inputs:
            continue
        shape = inputs[spec.name].shape
        # Triton gives what is left over to the last variable dimension, and 1 to the others.
        variable = [got for want, got in zip(spec.shape, shape, strict=True) if want == -1]
        if spec.datatype in ("FP16", "BF16") or any(size != 1 for size in variable[:-1]):
            raise InferenceError(
                f"`{signature.name}` streams its answers, and Triton's HTTP streaming cannot carry "
                f"`{spec.name}` as {spec.datatype} {list(shape)}. Call it over gRPC."
            )
    flat = to_json({name: array.ravel() for name, array in inputs.items()})
    if any(isinstance(item, dict) for items in flat.values() for item in items):
        raise InferenceError(
            f"`{signature.name}` streams its answers, and Triton's HTTP streaming carries only "
            "UTF-8 text. Call it over gRPC."
        )
    return flat


def one_step_sequence(signature: Signature) -> dict[str, Any]:
    """The parameters without which a stateful model refuses a lone request."""
    if not signature.stateful:
        return {}
    number = 1 + secrets.randbelow(2**31 - 1)
    identity = str(number) if signature.has_text_ids else number
    return {"sequence_id": identity, "sequence_start": True, "sequence_end": True}


def describe(signature: Signature) -> str:
    """A sentence that lists the model's inputs."""
    inputs = ", ".join(
        f"`{s.name}` {s.datatype} {list(s.shape)}" for s in signature.required_inputs
    )
    return f"`{signature.name}` takes {inputs or 'no required input'}."


def _of_bytes(spec: TensorSpec, content: bytes) -> NDArray[Any]:
    """A file's bytes, as one string or as the row of numbers that DALI's decoders take."""
    if spec.datatype == "BYTES":
        return _typed(spec, content)
    if spec.datatype == "UINT8" and spec.shape in ((-1,), (-1, -1), (1, -1)):
        return np.frombuffer(content, np.uint8)
    raise InferenceError(
        f"`{spec.name}` takes {spec.datatype} {list(spec.shape)}, not a file's bytes. Prepare the "
        "array as the model expects it, and give it as a .npy file or as lists of numbers."
    )


def _typed(spec: TensorSpec, value: Any) -> NDArray[Any]:
    wrong = InferenceError(f"`{spec.name}` takes {spec.datatype} values, in rows of equal length.")
    try:
        items = np.array(value, dtype=object)
        flat = items.ravel().tolist()
        if spec.datatype == "BYTES":
            flat = [_unwrapped(item) for item in flat]
            if not all(isinstance(item, str | bytes) for item in flat):
                raise wrong
            # Arguments that are not UTF-8 reach Python as surrogates.
            encoded = [
                i.encode(errors="surrogateescape") if isinstance(i, str) else i for i in flat
            ]
            return np.array(encoded, dtype=object).reshape(items.shape)
        if not all(issubclass(kind, _NUMBERS) for kind in set(map(type, flat))):
            raise wrong
        with np.errstate(over="raise", invalid="raise"):
            array: NDArray[Any] = items.astype(triton_to_np_dtype(spec.datatype))
    except (ValueError, TypeError, ArithmeticError):
        raise wrong from None
    if array.dtype.kind in "biu" and array.ravel().tolist() != flat:
        raise wrong  # The conversion cut a fraction off or wrapped around.
    if spec.datatype == "BF16" and np.isinf(array).sum() > sum(map(math.isinf, flat)):
        raise wrong  # This type overflows without a word.
    return array


def _unwrapped(item: Any) -> Any:
    if isinstance(item, dict) and list(item) == ["b64"] and isinstance(item["b64"], str):
        return base64.b64decode("".join(item["b64"].split()), validate=True)
    return item


def _nested(array: NDArray[Any]) -> Any:
    if array.dtype.kind in "biu":
        return array.tolist()
    if array.dtype.kind not in "OSU":
        # Through text, or the FP32 0.1 would print as 0.10000000149011612.
        exact = array.astype(str) if array.dtype.name in ("float16", "float32") else array
        array = exact.astype(np.float64)
        if np.isfinite(array).all():
            return array.tolist()
    items = np.fromiter(map(_plain, array.ravel().tolist()), dtype=object, count=array.size)
    return items.reshape(array.shape).tolist()


def _plain(item: Any) -> Any:
    if isinstance(item, bytes):
        try:
            return item.decode()
        except UnicodeDecodeError:
            return {"b64": base64.b64encode(item).decode()}
    if isinstance(item, np.generic):
        return _nested(np.asarray(item))
    if isinstance(item, float) and not math.isfinite(item):
        return json.dumps(item)  # As the text "NaN", "Infinity" or "-Infinity".
    return item
