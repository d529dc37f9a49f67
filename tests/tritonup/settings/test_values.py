from contextlib import suppress
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.settings.values import parse_duration, parse_usd


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90m", 90), ("8H", 480), ("1h30m", 90), ("1h 30 min", 90), (" 2 days ", 2880), ("1.5h", 90)],
)
def test_durations_are_read_as_people_write_them(text, minutes):
    assert parse_duration(text) == timedelta(minutes=minutes)


@pytest.mark.parametrize("value", [8, "8", 1.5])
def test_a_duration_without_a_unit_is_refused_with_both_readings(value):
    with pytest.raises(ValueError, match=f"write {value}m for minutes or {value}h for hours"):
        parse_duration(value)


@pytest.mark.parametrize(
    "text", ["1h30", "1M", "-1h", "0m", "1:30", "1,5h", "2mo", "99999d", "1h" * 9999]
)
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"not a duration|not between|or months"):
        parse_duration(text)


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 999), st.sampled_from(["", " "]))
def test_the_parts_of_a_duration_add_up(days, hours, minutes, gap):
    text = f"{days}d{gap}{hours}H{gap}{minutes}m"
    assert parse_duration(text) == timedelta(days=days, hours=hours, minutes=minutes)


@pytest.mark.parametrize(
    ("value", "usd"), [(14, 14), ("$14", 14), ("14.50 USD", 14.5), ("$1,200", 1200), (".5", 0.5)]
)
def test_amounts_are_read_as_people_write_them(value, usd):
    assert parse_usd(value) == usd


@pytest.mark.parametrize("value", ["14,50", "1,200", "$14,50", "€14", "-1", 0, "nan", "1e9", True])
def test_an_unclear_amount_is_refused(value):
    with pytest.raises(ValueError, match=r"ambiguous|not a positive amount"):
        parse_usd(value)


@given(st.text(alphabet="0123456789.,$ -hmdsU٣", max_size=12))
def test_any_text_gives_a_positive_value_or_a_plain_refusal(text):
    with suppress(ValueError):
        assert parse_duration(text) > timedelta(0)
    with suppress(ValueError):
        assert parse_usd(text) > 0
