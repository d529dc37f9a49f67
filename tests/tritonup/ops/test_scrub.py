import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.ops.scrub import Scrubber

SECRET = 'pa"ss\\wörd/1'


@pytest.mark.parametrize(
    "written",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        json.dumps(SECRET, ensure_ascii=False)[1:-1],
        json.dumps(repr(SECRET)[1:-1])[1:-1],
        "pa%22ss%5Cw%C3%B6rd%2F1",
        f"{SECRET[:4]}\x1b[1m{SECRET[4:]}",
    ],
)
def test_a_secret_is_hidden_however_it_was_quoted(written):
    assert Scrubber([SECRET]).lines(f"<{written}>\n") == ["<[hidden]>"]


def test_each_line_of_a_key_is_hidden_and_a_short_value_is_left():
    scrubber = Scrubber(["first-long-line\r\n  second-long-line\n", "1"])
    assert scrubber.lines("1: second-long-line") == ["1: [hidden]"]


def test_colours_go_other_controls_are_spelt_out_and_text_stays():
    text = "\x1b[1;31mé\t日本\x1b[0m \x1b]52;c;eA==\x07 \x9b2J \u202e\r50%\r\n"
    assert Scrubber([]).lines(text) == ["é\t日本 \\x1b]52;c;eA==\\x07 \\x9b2J \\u202e", "50%"]


@given(st.text(st.characters(max_codepoint=0xA0) | st.sampled_from("\x1b[m")), st.text(min_size=8))
def test_no_control_character_and_no_secret_passes(text, tail):
    secret = f"SECRET_{tail.encode().hex()}"
    shown = "".join(Scrubber([secret, tail]).lines(text + secret + text))
    assert {c for c in shown if unicodedata.category(c) == "Cc"} <= {"\t"}
    assert secret not in shown
