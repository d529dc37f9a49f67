import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.cpu_fallback import cpu_fallback

UNPINNED = (
    'W1227 12:43:10.123856 1 pinned_memory_manager.cc:273] "Unable to allocate pinned system '
    'memory, pinned memory pool will not be available: {}"\n'
)
OLD_DRIVER = "CUDA driver version is insufficient for CUDA runtime version"
NO_POOL = 'I1227 12:43:10.124102 1 cuda_memory_manager.cc:117] "CUDA memory pool disabled"\n'
POOL = (
    'I1227 12:43:10.124102 1 cuda_memory_manager.cc:107] "CUDA memory pool is created on device 0 '
    'with size 67108864"\n'
)
NO_COUNT = (
    'E1227 12:43:10.124419 1 server.cc:234] "Failed to initialize CUDA memory manager: unable to '
    'get number of CUDA devices: unknown error"\n'
)


@pytest.mark.parametrize("app", [False, True])
@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (UNPINNED.format(OLD_DRIVER) + NO_POOL, OLD_DRIVER),
        ((UNPINNED.format(OLD_DRIVER) + NO_POOL).replace('"', ""), OLD_DRIVER),  # Older Tritons.
        (UNPINNED.format("no CUDA-capable device is detected") + NO_POOL, "no CUDA-capable device"),
        (UNPINNED.format("unknown error") + NO_COUNT, "unknown error"),
    ],
)
def test_a_triton_without_a_gpu_gives_the_cause(log, cause, app):
    assert cpu_fallback(log, app=app).startswith(cause)


def test_a_missing_pool_alone_counts_only_where_we_choose_tritons_options():
    assert cpu_fallback(NO_POOL) == "it found no GPU that it supports"
    assert cpu_fallback(NO_POOL, app=True) == ""


@pytest.mark.parametrize(
    "log",
    [
        "",
        POOL,
        UNPINNED.format("out of memory") + POOL,
        UNPINNED.format("out of memory"),
        POOL
        + 'E1227 12:43:10.124419 1 server.cc:241] "CudaDriverHelper has not been initialized."',
        f"A model prints: CUDA memory pool disabled, {OLD_DRIVER}\n",
        "WARNING: CUDA compatibility mode is UNAVAILABLE.\n",
    ],
)
def test_a_working_gpu_or_a_log_that_does_not_tell_is_no_fallback(log):
    assert cpu_fallback(log) == ""


@given(st.lists(st.text() | st.sampled_from([NO_POOL, NO_COUNT]), max_size=4), st.booleans())
def test_nothing_in_a_log_outweighs_a_pool_on_a_gpu(others, app):
    assert cpu_fallback("\n".join([*others, POOL, *others]), app=app) == ""
