"""What the tensors-in, tensors-out backends share: Triton's requests to arrays and back."""

from collections.abc import Callable
from typing import Any

import triton_python_backend_utils as pb_utils
from numpy.typing import NDArray

from .batching import Batcher, Request
from .gpu_faults import ran_out


def respond(
    batcher: Batcher,
    requests: list[Any],
    read: Callable[[Any], NDArray[Any]] = lambda tensor: tensor.as_numpy(),
    write: Callable[[str, NDArray[Any]], Any] = lambda name, array: pb_utils.Tensor(name, array),
    refusal: type[Exception] = UnicodeDecodeError,
) -> list[Any]:
    """`refusal` is what the model raises when the fault is the request's."""
    batch = [
        Request(
            {tensor.name(): read(tensor) for tensor in request.inputs()},
            list(request.requested_output_names()),
        )
        for request in requests
    ]
    return [
        pb_utils.InferenceResponse(error=_error(result, refusal))
        if isinstance(result, Exception)
        else pb_utils.InferenceResponse([write(name, array) for name, array in result.items()])
        for result in batcher.run(batch)
    ]


def warn_of_cpu(model: str, remedy: str) -> None:
    pb_utils.Logger.log_warn(f"{model} asks for a GPU but runs on the CPU. {remedy}")


def _error(error: Exception, refusal: type[Exception]) -> Any:
    message = str(error).strip() or repr(error)
    if isinstance(error, UnicodeDecodeError):
        message = f"A string input is not UTF-8 ({error}). Encode it as UTF-8 and send it again."
    elif ran_out(error):
        message = (
            "The model ran out of memory, even for this request alone. Send a smaller one, or "
            f"serve fewer models or instances on this device. {message}"
        )
    code = "INVALID_ARG" if isinstance(error, refusal) else "INTERNAL"
    return pb_utils.TritonError(message, getattr(pb_utils.TritonError, code))
