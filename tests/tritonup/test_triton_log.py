import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.app.log import app_failure
from tritonup.tracebacks import LINKS
from tritonup.triton_log import failure_reason

LOG = r"""
E1225 05:22:20.100000 71 server.cc:241] "CudaDriverHelper has not been initialized."
E1225 05:22:21.200000 71 backend_model.cc:692] "ERROR: Failed to create instance: bad hf_abcdefgh"
E1225 05:22:21.300000 71 model_lifecycle.cc:642] "failed to load 'm' version 1: bad hf_abcdefgh"
error: creating server: Internal - failed to load all models
"""


def test_the_reason_names_the_model_once_and_hides_secrets():
    reason = failure_reason(LOG, hide=["hf_abcdefgh", "1"])
    assert reason == "  failed to load 'm' version 1: bad [hidden]"


def test_a_log_without_errors_gives_its_end():
    assert failure_reason("started\n" * 99 + "Segmentation fault\n").endswith("Segmentation fault")


def logged(error):
    return f"E1225 05:22:21.300000 71 model_lifecycle.cc:642] {json.dumps(error)}\n"


def test_the_models_whose_errors_are_left_out_are_named():
    log = "".join(logged(f"failed to load 'm{n}' version 1: no weights") for n in range(7))
    assert failure_reason(log).endswith("no weights\n  The log has 2 more errors, about m5, m6.")


def test_a_long_message_does_not_crowd_out_its_cause():
    error = "failed to load 'm': ImportError: no\n" + "advice\n" * 30 + "Caused by OSError: libcuda"
    assert failure_reason(logged(error)).endswith(
        "advice\n  [15 more lines in the log]\n  Caused by OSError: libcuda"
    )


# The shapes of vLLM 0.11's lines, as in its users' reports.
ENGINE = "\x1b[1;36m(EngineCore_DP0 pid=212)\x1b[0;0m "
LOGGER = "ERROR 10-15 08:32:29 [core.py:708] "
BLAME = logged(
    "failed to load 'llm' version 1: Internal: RuntimeError: Engine core initialization failed. "
    "See root cause above. Failed core proc(s): {}"
)
NO_ROOM = "ValueError: No available memory for the cache blocks."


def trace(prefix, *message):
    frames = ['  File "/vllm/v1/engine/core.py", line 699, in run', "    start()", "    ^^^^^^^"]
    lines = ["Traceback (most recent call last):", *frames * 20, *message]
    return [f"{prefix}{line}\n" for line in lines]


@pytest.mark.parametrize("prefix", [ENGINE + LOGGER, LOGGER, ENGINE])
def test_a_vllm_failure_shows_the_engines_own_cause_once(prefix):
    log = [f"{ENGINE}INFO 10-15 08:32:20 [core.py:77] Starting\n", *trace(prefix, NO_ROOM)]
    log += [*trace(ENGINE, NO_ROOM), "[rank0]: destroy_process_group() was not called\n", BLAME]
    reason = failure_reason("".join(log))
    assert reason.startswith("  failed to load 'llm'")
    assert reason.endswith(f"{{}}\nvLLM's engine failed with:\n  {NO_ROOM}")


def test_the_cause_comes_from_workers_that_write_between_each_other():
    cause = ["RuntimeError: CUDA error: no kernel image", "Compile with `TORCH_USE_CUDA_DSA`."]
    worker = ENGINE + "(Worker_TP{0} pid=30{0}) ERROR 10-15 08:32:28 [multiproc_executor.py:597] "
    both = zip(*(trace(worker.format(rank), *cause) for rank in (0, 1)), strict=True)
    passed_on = trace(ENGINE + LOGGER, "Exception: WorkerProc initialization failed due to…")
    reason = failure_reason("".join([*map("".join, both), *passed_on, BLAME]))
    assert reason.partition("failed with:\n")[2] == f"  {cause[0]}\n  {cause[1]}"


def test_an_engine_that_was_killed_shows_how_far_it_came():
    log = f"{ENGINE}INFO 10-15 08:32:20 [gpu_model_runner.py:2602] Loading weights\n{BLAME}"
    assert failure_reason(log).endswith("lack of memory. Its last lines:\n  Loading weights")


def test_an_error_that_vllm_got_over_is_not_blamed_for_another_models():
    log = "".join(trace(ENGINE + LOGGER, NO_ROOM)) + logged("failed to load 'm': no weights")
    assert failure_reason(log) == "  failed to load 'm': no weights"


@pytest.mark.parametrize("read", [app_failure, failure_reason])
def test_the_first_of_chained_tracebacks_survives_the_cut(read):
    during = "\nDuring handling of the above exception, another exception occurred:\n\n"
    direct = "\nThe above exception was the direct cause of the following exception:\n\n"
    log = [*trace("", "KeyError: 'got over'"), *trace("", "OSError: first"), during]
    log += [*trace("", "ValueError: second"), direct, *trace("", "ImportError: last")]
    shown = read("".join(log))
    assert re.search(r"(?s)OSError: first.*During.*ValueError: second.*direct.*Error: last$", shown)
    assert "got over" not in shown and shown.count("\n") < 50


@given(
    st.lists(st.sampled_from([*trace("", NO_ROOM)[:4], *LINKS, ENGINE, LOGGER, BLAME, *"\nx\x1b"]))
)
def test_any_log_gives_a_reason_that_is_safe_to_print(pieces):
    assert "\x1b" not in failure_reason("".join(pieces * 9))
