from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.errors import InferenceError
from tritonup.ops.figures import Gpu, Reading, Traffic


def scrape(version=1, *, answered, failed=0):
    """Each request has 2 rows, a batch has 2 requests, and each takes 1 + 2 + 3 ms."""
    labels = f'model="m",version="{version}"'
    values = {
        "request_success": answered,
        "count": 2 * answered,
        "exec_count": answered // 2,
        "queue_duration_us": 500 * answered,
        "compute_input_duration_us": 1000 * answered,
        "compute_infer_duration_us": 2000 * answered,
        "compute_output_duration_us": 3000 * answered,
        "pending_request_count": 1,
    }
    text = "# TYPE nv_inference_count counter\n"
    text += "".join(f"nv_inference_{name}{{{labels}}} {n}\n" for name, n in values.items())
    return text + f'nv_inference_request_failure{{{labels},reason="OTHER"}} {failed}\n'


def test_rates_and_means_are_of_the_window_and_of_all_versions():
    before = Reading.parse(scrape(answered=100, failed=7), 10)
    now = Reading.parse(scrape(answered=110, failed=9) + scrape(2, answered=8), 12)
    assert now.traffic("m", before) == Traffic(127, 9, 2, 10, 1, 4, 0.5, 6, "window")


def test_a_restart_gives_what_came_after_it_and_no_negative_rate():
    before, now = Reading.parse(scrape(answered=100), 0), Reading.parse(scrape(answered=4), 2)
    assert now.traffic("m", before).requests_per_second == 2


def returned(engine, count):
    return f'tritonup_returned_errors_total{{model="m",version="1",engine="{engine}"}} {count}\n'


def test_returned_errors_are_failures_and_an_instance_that_ends_causes_no_spike():
    before = Reading.parse(scrape(answered=100) + returned("a", 50) + returned("b", 30), 0)
    now = Reading.parse(scrape(answered=110) + returned("b", 32) + returned("c", 4), 2)
    traffic = now.traffic("m", before)
    assert (traffic.requests_per_second, traffic.failures_per_second) == (5, 3)


def test_a_cancelled_request_is_a_call_and_no_failure():
    cancelled = 'nv_inference_request_failure{model="m",version="1",reason="CANCELED"} 6\n'
    before, now = scrape(answered=2), scrape(answered=2, failed=2) + cancelled
    traffic = Reading.parse(now, 2).traffic("m", Reading.parse(before, 0))
    assert (traffic.requests_per_second, traffic.failures_per_second) == (4, 1)


def test_a_quiet_model_has_its_lifetimes_means_and_an_unused_one_has_none():
    before, now = (Reading.parse(scrape(answered=4), time) for time in (0, 1))
    assert now.traffic("m", before) == Traffic(4, 0, 1, 0, 0, 4, 0.5, 6, "lifetime")
    assert now.traffic("other", before) == Traffic(0, 0, 0, 0, 0)
    assert now.traffic("m", None).requests_per_second is None


def test_each_gpu_has_its_own_figures():
    text = """\
nv_gpu_utilization{gpu_uuid="GPU-b"} 0.25
nv_gpu_utilization{gpu_uuid="GPU-a"} NaN
nv_gpu_memory_used_bytes{gpu_uuid="GPU-a"} 5e+09
nv_gpu_memory_total_bytes{gpu_uuid="GPU-a"} 2e+10
"""
    expected = (Gpu("GPU-a", None, 0.25, 20 * 10**9), Gpu("GPU-b", 0.25, None))
    assert Reading.parse(text, 0).gpus == expected


def test_a_web_page_is_not_taken_for_metrics():
    with pytest.raises(InferenceError, match="Prometheus's format"):
        Reading.parse("<html>It works</html>", 0)


@given(st.integers(0, 600), st.text('{}",= \n\\e-9', max_size=6))
def test_damaged_text_is_refused_or_gives_no_negative_rate(position, damage):
    text = scrape(answered=10)
    with suppress(InferenceError):
        now = Reading.parse(text[:position] + damage + text[position:], 1)
        assert now.traffic("m", Reading.parse(text, 0)).requests_per_second >= 0
