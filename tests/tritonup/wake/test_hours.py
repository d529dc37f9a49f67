from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonup.wake.hours import AwakeHours


def berlin(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


@pytest.mark.parametrize(
    "text",
    [
        "weekdays 8 to 18 Europe/Berlin",
        "Mon-Fri 08:00-18:00 europe/berlin",
        "monday to friday, 8am \N{EN DASH} 6pm, Europe/Berlin",
        "  Mon, Tue, Wed-Fri  8:00 - 18  Europe/Berlin ",
    ],
)
def test_the_same_hours_can_be_written_in_many_ways(text):
    assert AwakeHours.parse(text) == AwakeHours.parse("weekdays 8-18 Europe/Berlin")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("weekdays 8-18", "a time zone"),
        ("weekdays 8am-6 pm", "a time zone"),
        ("weekdays 8-18 EST", "not a time zone"),
        ("weekdays 8-18 Europe/Berln", "Did you mean `Europe/Berlin`"),
        ("weekdays 9-5 UTC", "unclear"),
        ("weekdays 9-5pm UTC", "unclear"),
        ("weekdays 8-8 UTC", "unclear"),
        ("weekdays 8-25 UTC", "not a time of day"),
        ("workdays 8-18 UTC", "not a day"),
        ("weekdays UTC", "not days and hours"),
        ("x" * 401, "at most 400"),
    ],
)
def test_unclear_hours_are_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        AwakeHours.parse(text)


@pytest.mark.parametrize(
    ("now", "end"),
    [
        ("2027-01-04 07:59", None),
        ("2027-01-04 08:00", "2027-01-04 18:00"),
        ("2027-01-04 18:00", None),
        ("2027-01-09 12:00", None),
        ("2027-01-10 05:00", "2027-01-10 06:00"),  # Saturday's night.
        ("2027-03-28 05:30", "2027-03-28 06:00"),  # The clocks went forward at two.
    ],
)
def test_periods_follow_the_zones_wall_clock(now, end):
    hours = AwakeHours.parse("weekdays 8-18; Sat 22:00-06:00 Europe/Berlin")
    assert hours.end_of_period(berlin(now)) == (end and berlin(end))
    assert hours.hours_a_week == 58


WORDS = st.sampled_from(
    [
        *[
            "0",
            "8",
            "18",
            "24",
            "99",
            ":",
            "-",
            ";",
            ",",
            "to",
            "am",
            "pm",
            "Mon",
            "sun",
            "daily",
            "UTC",
            "x/y",
        ],
        " ",
        "٣",
    ]
)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(WORDS, max_size=8).map("".join))
def test_any_text_gives_hours_or_a_reason(text):
    try:
        hours = AwakeHours.parse(f"{text} UTC")
    except ValueError as refusal:
        assert "`" in str(refusal)
    else:
        assert 0 < hours.hours_a_week <= 168
