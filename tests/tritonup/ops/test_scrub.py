import json
import shlex
import unicodedata
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tritonup.ops.scrub import Scrubber
from tritonup.triton_log import failure_reason, hidden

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


IN_TEXT = {
    "plain": str,
    "json": json.dumps,
    "json in UTF-8": lambda text: json.dumps(text, ensure_ascii=False),
    "json with slashes": lambda text: json.dumps(text).replace("/", "\\/"),
    "repr": repr,
    "repr among quotes": lambda text: repr(f"'\"{text}"),
    "ascii": ascii,
}
QUOTINGS = IN_TEXT | {
    "bytes": lambda text: repr(text.encode()),
    "taken for ASCII": lambda text: repr(text.encode().decode("ascii", "surrogateescape")),
    "shell": shlex.quote,
    "path": quote,
    "query": quote_plus,
    "url in a url": lambda text: quote(quote(text, safe=""), safe=""),
}
AWKWARD = st.text(
    st.sampled_from("\"'\\/ +%&=@:$.é語🙂\t\x01\x7f\u200b25nux") | st.characters(codec="utf-8")
)
# The ends are words of their own, so that either one shows a secret that got through.
SECRETS = AWKWARD.map(lambda middle: f"OPENSESAME{''.join(middle.splitlines())}SHIBBOLETH")


@settings(max_examples=300)
@given(
    SECRETS, st.sampled_from(list(QUOTINGS)), st.lists(st.sampled_from(list(IN_TEXT)), max_size=2)
)
def test_no_quoting_of_a_secret_passes_even_when_quoted_again(secret, first, later):
    text = QUOTINGS[first](f"before {secret} after")
    for name in later:
        text = IN_TEXT[name](text)
    logged = f"E1225 05:22:21.3 71 model_lifecycle.cc:642] {json.dumps(text)}"
    for shown in (
        Scrubber([secret]).hide(text),
        hidden(text, [secret]),
        failure_reason(logged, hide=[secret]),
    ):
        assert "OPENSESAME" not in shown and "SHIBBOLETH" not in shown
        assert "before" in shown and "[hidden]" in shown and "after" in shown


@given(SECRETS, st.sampled_from(["json", "repr", "query"]), st.data())
def test_a_secret_that_was_cut_short_is_hidden_too(secret, quoting, data):
    text = QUOTINGS[quoting](secret)
    cut = data.draw(st.integers(len("'OPENSESAME"), len(text)))
    shown = hidden(f"{text[:cut]}…", [secret])
    assert "[hidden]" in shown and "OPENSESAME" not in shown


def test_secrets_that_overlap_leave_nothing_of_each_other():
    assert hidden("<aaaaBBBBcccc>", ["aaaaBBBB", "BBBBcccc"]) == "<[hidden]>"


def test_the_password_in_a_url_is_hidden_whoever_wrote_it():
    index = "https://me:p%40ssw0rd-1@pip.example/simple"
    assert hidden("401 for me with p@ssw0rd-1", [index]) == "401 for me with [hidden]"
    assert hidden(f"Looking in {index}", []) == "Looking in https://me:[hidden]@pip.example/simple"
    for harmless in ("ssh://git@example.com/x", "https://me:****@x", "http://x:80/?to=a@b"):
        assert hidden(harmless, []) == harmless
