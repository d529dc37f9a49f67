import re

import pytest

from tritonup.backends.served.causes import causes_of


def raised(source):
    with pytest.raises(Exception) as caught:
        exec(compile(source, "model.py", "exec"))
    return caught.value


def test_each_cause_is_told_with_its_place_and_the_first_comes_last():
    error = raised(
        "try:\n try: {}['key']\n except KeyError: int('x')\n"
        "except ValueError as error: raise ImportError('no pipeline') from error"
    )
    assert [re.sub("invalid.*'x'", "…", line) for line in causes_of(error)] == [
        "Caused by ValueError: … (model.py:3)",
        "While handling KeyError: 'key' (model.py:2)",
    ]


def test_a_cause_that_the_author_withheld_stays_so():
    assert causes_of(raised("try: 1 / 0\nexcept Exception: raise ValueError from None")) == []


def test_a_long_or_circular_chain_ends_and_keeps_its_first_cause():
    errors = [ValueError(number) for number in range(50)]
    for error, cause in zip(errors, [*errors[1:], errors[0]], strict=True):
        error.__cause__ = cause
    told = causes_of(errors[0])
    assert len(told) == 8 and told[-1] == "Caused by ValueError: 49"
