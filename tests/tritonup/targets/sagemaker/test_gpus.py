import pytest

from tritonup.targets.sagemaker.gpus import found_gpu, missed_gpu

PINNED = 'W0702 09:00:01.1 57 pinned_memory_manager.cc:273] "Unable to allocate pinned memory: {}"'
TOO_OLD = PINNED.format("CUDA driver version is insufficient for CUDA runtime version")
NO_DEVICE = PINNED.format("no CUDA-capable device is detected")
DISABLED = 'I0702 09:00:01.2 57 cuda_memory_manager.cc:117] "CUDA memory pool disabled"'
CREATED = (
    'I0702 09:00:01.2 57 cuda_memory_manager.cc:107] "CUDA memory pool is created on device 0"'
)
ENTRY = "version 550.163.01 was detected and compatibility mode is UNAVAILABLE."
INSTANCE = 'I0702 09:00:02.0 57 libtorch.cc:2500] "ModelInstanceInitialize: m_0 (GPU device 0)"'


@pytest.mark.parametrize(
    ("lines", "found", "missed"),
    [
        ([ENTRY, TOO_OLD, DISABLED], False, TOO_OLD),
        ([NO_DEVICE, DISABLED], False, NO_DEVICE),
        ([DISABLED], False, DISABLED),  # A GPU that is too old for Triton.
        ([ENTRY], False, ENTRY),
        ([CREATED], True, ""),
        ([ENTRY, CREATED], True, ""),  # CUDA 12.9 also runs on the drivers of CUDA 12.4.
        ([DISABLED, INSTANCE], True, ""),
        ([DISABLED, "| cuda_memory_pool_byte_size{0}    | 0      |"], False, ""),
        ([], False, ""),
    ],
)
def test_the_log_tells_whether_triton_has_a_gpu(lines, found, missed):
    log = "\n".join(["NVIDIA Release 25.04", *lines])

    assert (found_gpu(log), missed_gpu(log)) == (found, missed)
