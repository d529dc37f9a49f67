"""Tell from the start of Triton's log that it found no GPU. It then serves on the CPU, and says so
only there.
"""

import re

# Only Triton's own lines count, since a model may print anything.
_ABOUT_CUDA = re.compile(r'\b(?:(?:cuda|pinned)_memory_manager|server)\.cc:\d+\] "?([^"\r\n]*)')
_FOUND = re.compile(r"CUDA (async )?memory pool (is created|configured) on device")
_WITH_A_CAUSE = re.compile(
    r"(?:unable to get number of CUDA devices: |pinned memory pool will not be available: "
    r"(?=CUDA driver version is insufficient|no CUDA-capable device))(.+)"
)
_NO_POOL = "CUDA memory pool disabled"


def cpu_fallback(log: str, *, app: bool = False) -> str:
    """Why Triton uses no GPU. Empty if it uses one, and also if the log does not tell.

    An `app` chooses Triton's options itself, and may turn the memory pool of a working GPU off.
    """
    said = _ABOUT_CUDA.findall(log)
    if any(map(_FOUND.match, said)):
        return ""
    if cause := next(filter(None, map(_WITH_A_CAUSE.search, said)), None):
        return cause[1].strip()
    return "it found no GPU that it supports" if _NO_POOL in said and not app else ""
