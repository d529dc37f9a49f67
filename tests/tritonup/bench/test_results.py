import re
from datetime import UTC, datetime
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.bench import sweep as sweeping
from tritonup.bench.load import Load, Percentiles
from tritonup.bench.plot import ticks_to
from tritonup.bench.report import render
from tritonup.bench.results import Results
from tritonup.bench.sweep import Level


def level(clients, rate, p95=10.0, **more):
    return Level(Load(clients, 100, rate, Percentiles(p95 / 2, p95, p95 * 2), **more), 4.0)


def results(*levels, model="m", **more):
    return Results(model, "local", "abc", "rows", datetime.now(UTC), 5, levels, **more)


def test_costs_and_break_even_follow_from_the_best_rate():
    found = results(level(1, 50), level(8, 100), hourly_usd=0.72, api_usd_per_million=4).to_json()
    assert [one["usdPerMillionRequests"] for one in found["levels"]] == pytest.approx([4, 2])
    assert found["breakEven"] == {
        "unit": "requests",
        "apiUsdPerMillion": 4,
        "perDay": pytest.approx(4_320_000),
        "capacityPerDay": 8_640_000,
        "reachable": True,
    }


def test_a_language_model_is_priced_by_tokens_and_may_never_break_even():
    found = results(level(1, 2, tokens_per_second=100), hourly_usd=0.72, api_usd_per_million=1)
    assert found.to_json()["best"]["usdPerMillionTokens"] == pytest.approx(2)
    assert "less than an API at $1.00 a million. That would take 17,280,000" in found.findings()[2]


def test_the_best_level_has_no_errors_and_keeps_to_the_limit():
    levels = level(1, 50), level(2, 80, p95=30), level(4, 200, errors=3, first_error="full")
    assert results(*levels).best is levels[1]
    assert results(*levels, p95_limit_ms=20).best is levels[0]
    assert results(*levels, p95_limit_ms=1).findings() == [
        "No number of clients was served without errors within a p95 of 1 ms.",
        "Failed requests: 3. The first error: full",
    ]


@pytest.mark.parametrize(("saturates_at", "last"), [(2, 32), (32, 128), (10_000, 256)])
def test_a_sweep_doubles_the_clients_until_nothing_is_gained(monkeypatch, saturates_at, last):
    monkeypatch.setattr(
        sweeping, "measure_level", lambda o, w, n, s: level(n, min(n, saturates_at))
    )
    assert list(sweeping.sweep({}, None, None, 1))[-1].load.concurrency == last


def test_the_report_loads_nothing_and_keeps_text_as_text():
    markup = "<script>$x</script>"
    failed = level(2, 70, errors=1, first_error=markup)
    page = render(results(level(1, 50), failed, model=markup, hourly_usd=1))
    assert "<script" not in page
    assert page.count("&lt;script&gt;$x") == 3
    assert not re.search(r"\b(src|href)=|url\(|@import", page)


@pytest.mark.parametrize("levels", [[level(4, 9)], [level(n, n * 1e4) for n in (1, 2, 1024)]])
def test_each_plot_has_a_point_for_each_level_inside_its_frame(levels):
    plots = [
        ElementTree.fromstring(s) for s in re.findall("<svg.*?</svg>", render(results(*levels)))
    ]
    assert [len(plot.findall(".//circle")) / len(levels) for plot in plots] == [1, 3, 1]
    for point in (point for plot in plots for point in plot.findall(".//circle")):
        assert 0 < float(point.get("cx")) < 460
        assert 0 < float(point.get("cy")) < 270


@given(st.floats(1e-6, 1e9))
def test_an_axis_reaches_its_largest_value_in_few_ticks(top):
    ticks = ticks_to(top)
    assert ticks[0] == 0
    assert ticks[-2] < top <= ticks[-1]
    assert len(ticks) <= 6
