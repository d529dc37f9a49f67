"""Stand-ins for what only a GPU gives: nvidia-smi, and the GPU's lines among Triton's metrics."""

import os
import shlex
import sys

from benchmarks.gpu import repository
from benchmarks.gpu.memory import MIB
from tests.tritonup.backends.gpu_checks import nvidia_smi
from tests.tritonup.backends.gpu_checks.nvidia_smi import TOTAL, UUID
from tritonup.repository import build_release


def install_nvidia_smi(monkeypatch, folder, mark, view="host"):
    (program := folder / "bin/nvidia-smi").parent.mkdir()
    command = shlex.join([sys.executable, "-IS", nvidia_smi.__file__])
    program.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    monkeypatch.setenv("SMI_MARK", mark)
    monkeypatch.setenv("SMI_VIEW", view)


def gpu_metrics(used_mib=5000, **changed):
    """As Triton writes them. A value of None leaves its series out."""
    values = {"utilization": 0.37, "memory_total_bytes": TOTAL * MIB, "power_usage": 61.5}
    values |= {"memory_used_bytes": used_mib * MIB, "power_limit": 130} | changed
    return "".join(
        f'# TYPE nv_gpu_{name} gauge\nnv_gpu_{name}{{gpu_uuid="{UUID}"}} {value}\n'
        for name, value in values.items()
        if value is not None
    )


def unloadable_release(folder):
    """The smoke test's models, with empty files for the weights that are not on Hugging Face."""
    for file in repository.TENSOR_FILES.values():
        (folder / file).write_bytes(b"\0")
    wide = (repository.WIDE_ENCODER, repository.WIDE_DECODER)
    repository.write_repository(folder / "models", folder, without=wide)
    return build_release(folder / "models")
