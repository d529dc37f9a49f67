"""A TorchScript file as a function from arrays to arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..batching import Tensors
from ..config import Config, count, flag
from .loading import load
from .naming import bind_inputs, positions

_TYPES = {
    torch.bool: "TYPE_BOOL",
    torch.uint8: "TYPE_UINT8",
    torch.int8: "TYPE_INT8",
    torch.int16: "TYPE_INT16",
    torch.int32: "TYPE_INT32",
    torch.int64: "TYPE_INT64",
    torch.bfloat16: "TYPE_BF16",
    torch.float16: "TYPE_FP16",
    torch.float32: "TYPE_FP32",
    torch.float64: "TYPE_FP64",
}


class Script:
    """NumPy has no bfloat16, so such tensors come and go as float32, which holds them exactly."""

    def __init__(self, config: Config, path: Path, device: str | None) -> None:
        """With no `device`, the model stays where it was saved and places its inputs itself."""
        if (threads := count(config, "INTRA_OP_THREAD_COUNT")) > 0:
            torch.set_num_threads(threads)
        if (threads := count(config, "INTER_OP_THREAD_COUNT")) > 0:
            torch.set_num_interop_threads(threads)
        torch.backends.cudnn.enabled = not flag(config, "DISABLE_CUDNN")
        self._optimize = not flag(config, "DISABLE_OPTIMIZED_EXECUTION")
        inference = flag(config, "INFERENCE_MODE", default=True)
        self._mode = torch.inference_mode if inference else torch.no_grad
        self._device = device or "cpu"
        self._module = load(path, device).eval()
        held = (*self._module.parameters(), *self._module.buffers())
        self.gpus = {self._device, *(str(tensor.device) for tensor in held)} - {"cpu"}
        self._input_types = {tensor["name"]: tensor["data_type"] for tensor in config["input"]}
        self._output_types = {tensor["name"]: tensor["data_type"] for tensor in config["output"]}
        self._outputs = positions(list(self._output_types))

        schema = self._module.forward.schema
        arguments = schema.arguments[1:]
        self._takes_dict = len(arguments) == 1 and arguments[0].type.kind() == "DictType"
        self._arguments = {} if self._takes_dict else self._bind(config, arguments)
        self._omitted = {
            argument.name: None
            for argument in arguments
            if argument.type.kind() == "OptionalType" and not argument.has_default_value()
        }
        self.stricter_natively = not self._takes_dict and (
            len(self._arguments) != len(arguments)
            or any(a.type.kind() not in ("TensorType", "ListType") for a in arguments)
        )
        result = schema.returns[0].type
        self.stricter_natively |= result.kind() == "DictType" or str(result) == "List[Tensor]"

    @staticmethod
    def _bind(config: Config, arguments: list[Any]) -> dict[str, str]:
        bound = bind_inputs(config, [argument.name for argument in arguments])
        for argument in arguments:
            needed = not argument.has_default_value() and argument.type.kind() != "OptionalType"
            if needed and argument.name not in bound.values():
                raise ValueError(
                    f"forward() needs {argument.name!r}, and no input supplies it. "
                    "Add it to the inputs in config.pbtxt."
                )
        return bound

    def __call__(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        values = {name: self._to_torch(name, array) for name, array in inputs.items()}
        with self._mode(), torch.jit.optimized_execution(self._optimize):
            if self._takes_dict:
                result = self._module(values)
            else:
                given = {self._arguments[name]: value for name, value in values.items()}
                result = self._module(**{**self._omitted, **given})
            return {name: self._to_array(name, self._pick(name, result)) for name in wanted}

    def _to_torch(self, name: str, array: NDArray[Any]) -> Any:
        if array.dtype == object:
            return [text.decode() for text in array.ravel()]
        tensor = torch.from_numpy(array).to(self._device)
        return tensor.bfloat16() if self._input_types.get(name) == "TYPE_BF16" else tensor

    def _pick(self, name: str, result: Any) -> Any:
        if isinstance(result, dict):
            if name not in result:
                raise ValueError(f"The model returned {list(result)}, without {name!r}.")
            return result[name]
        several = isinstance(result, tuple) or (
            isinstance(result, list) and any(isinstance(item, torch.Tensor) for item in result)
        )
        results = result if several else [result]
        if self._outputs[name] >= len(results):
            raise ValueError(
                f"config.pbtxt makes {name!r} the model's result number {self._outputs[name]}, "
                f"counting from 0, but the model returned only {len(results)}."
            )
        return results[self._outputs[name]]

    def _to_array(self, name: str, value: Any) -> NDArray[Any]:
        if isinstance(value, torch.Tensor):
            found = _TYPES.get(value.dtype, str(value.dtype))
        elif isinstance(value, list) and all(isinstance(item, str) for item in value):
            found = "TYPE_STRING"
        else:
            raise ValueError(f"Output {name!r} must be a Tensor or List[str], not {type(value)}.")
        if found != self._output_types[name]:
            raise ValueError(
                f"config.pbtxt says that {name!r} is {self._output_types[name]}, "
                f"but the model returned {found}. Change its data_type."
            )
        if found == "TYPE_STRING":
            return np.array([text.encode() for text in value], dtype=object)
        value = value.float() if found == "TYPE_BF16" else value
        # A copy, because the result may be a buffer that the model's next call overwrites.
        return np.array(value.detach().cpu().numpy(), order="C")
