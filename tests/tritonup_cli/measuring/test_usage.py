import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from tritonup_cli.main import build_app
from tritonup_cli.measuring import microseconds


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("bench m --concurrency 1,x", "`x` is not a whole number"),
        ("bench m --concurrency 5000", "from 1 to 1024"),
        ("bench m --duration 5", "not a time"),
        ("bench m --api-price 0,5", "ambiguous"),
        ("bench m --report nowhere/r.html", "cannot write"),
        ("bench m --input rows.txt --report rows.txt", "overwrite the input"),
        ("tune m --p95 100", "not a time"),
        ("tune m --p95 0ms", "above 0"),
        ("tune m --p95 1s --instances 0", "from 1 to 64"),
    ],
)
def test_wrong_usage_is_refused_before_a_stack_is_looked_for(
    arguments, cause, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    words = arguments.split()
    result = CliRunner().invoke(build_app(words[0]), words)
    assert result.exit_code == 2
    assert cause in " ".join(result.output.replace("│", "").split())


def test_times_are_read_in_any_unit():
    assert [*map(microseconds, ("0", "500us", "1.5 MS", "2s"))] == [0, 500, 1500, 2_000_000]


@given(st.text("0123456789.,-e msuµ∞", max_size=12))
def test_any_text_is_a_bounded_time_or_is_refused(text):
    try:
        assert 0 <= microseconds(text) <= 600_000_000
    except ValueError as error:
        assert "such as 500us" in str(error)
