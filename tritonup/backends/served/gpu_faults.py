"""The two ways in which a GPU fails a batch: its memory is full, or a kernel has faulted.

After a fault, such as an index past a table, CUDA fails every call that the process ever makes.
"""

import os
import re
import threading

import triton_python_backend_utils as pb_utils

# As torch, its libraries and ONNX Runtime put it. TorchScript keeps no class of exception.
_FULL = re.compile(
    r"CUDA out of memory|CUDA (error|failure 2): out of memory|CU[A-Z]+_STATUS_ALLOC_FAILED"
    r"|Failed to allocate memory for requested buffer"
)
_LAST_ANSWERS_SECONDS = 1


def ran_out(error: BaseException) -> bool:
    return bool(_FULL.search(str(error)))


def end_if_lost(model: str, device: str) -> None:
    """Call it after an error in a model that torch runs on the GPU `device`."""
    import torch

    try:
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        end_process(model, error)


def end_process(model: str, error: Exception) -> None:
    """Alive, it would be called ready for ever. tritonup notices a process that has ended."""
    said = str(error).strip().partition("\n")[0]
    pb_utils.Logger.log_error(
        f"{model} can no longer use the GPU, so its process ends, and Triton must restart: "
        "`tritonup docs troubleshooting` says how. The usual cause is an index out of range in a "
        f"request, so have the model check its inputs. It failed with: {said}"
    )
    threading.Timer(_LAST_ANSWERS_SECONDS, os._exit, [1]).start()
