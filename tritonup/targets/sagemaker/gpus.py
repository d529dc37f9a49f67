"""Which images an instance's GPU can run, and whether Triton found that GPU. Pure."""

import re

from tritonup.errors import SettingsError

_BLACKWELL = ("g7", "g7e", "p6-b200", "p6-b300")
# NVIDIA's first release for Blackwell, and its first without Volta.
_WITH_BLACKWELL = "25.01"
_FOUND = re.compile(r"CUDA memory pool is created on device|\(GPU device \d+\)")
# The most telling first. The entry point's own warnings can also come where the GPU works.
_MISSED = (
    "CUDA driver version is insufficient",
    "no CUDA-capable device",
    "compatibility mode is UNAVAILABLE",
    "NVIDIA Driver was not detected",
    "CUDA memory pool disabled",
)
# Triton lists the pool's size for each GPU, where a user has turned the pool off.
_POOL_IS_OFF = re.compile(r"cuda_memory_pool_byte_size\{\d+\} *\| 0 ")


def has_gpu(instance_type: str) -> bool:
    return instance_type.startswith(("ml.g", "ml.p"))


def require_supported(instance_type: str, release: str, cuda: int, *, own_host: bool) -> None:
    """Refuse an image that could not use the GPU. `own_host`: the user chose the driver."""
    family = instance_type.split(".")[1]
    if family == "p2":
        raise SettingsError(
            f"The image's CUDA {cuda} does not support the K80 of {instance_type}. "
            "Set `instanceType` to ml.g4dn.xlarge or a newer family."
        )
    if family == "p3" and (cuda >= 13 or release >= _WITH_BLACKWELL):
        raise SettingsError(
            f"The image does not support the V100 of {instance_type}. "
            "Set `instanceType` to ml.g4dn.xlarge or a newer family, or `image` to 24.09."
        )
    if family == "p6e-gb200":
        raise SettingsError(
            f"{instance_type} has ARM processors, and tritonup deploys for x86-64. "
            "Choose another `instanceType`."
        )
    if family in _BLACKWELL and cuda < 13 and (not own_host or "" < release < _WITH_BLACKWELL):
        raise SettingsError(
            f"The Blackwell GPU of {instance_type} needs a newer driver than the one that suits "
            f"the image's CUDA {cuda}. Set `image` to release 25.09 or later."
        )


def found_gpu(log: str) -> bool:
    """Whether the start of Triton's log shows that it has a GPU."""
    return bool(_FOUND.search(log))


def missed_gpu(log: str) -> str:
    """The line of the log that shows that Triton has no GPU; nothing if there is none."""
    if found_gpu(log):
        return ""
    signs = _MISSED[:-1] if _POOL_IS_OFF.search(log) else _MISSED
    return next((line.strip() for sign in signs for line in log.splitlines() if sign in line), "")
