"""Text reads the same however it was saved."""

import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.text import decode
from tritonup_cli.inference.one import read_value

MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
# After a UTF-16 mark, a NUL would make it the mark of UTF-32.
texts = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))


@given(texts, st.sampled_from(MARKED))
def test_a_mark_names_the_encoding(text, encoding):
    assert decode(f"\ufeff{text}".encode(encoding)) == decode(text.encode()) == text


@pytest.mark.parametrize("encoding", MARKED)
def test_a_piped_value_may_have_any_mark(monkeypatch, encoding):
    monkeypatch.setattr(
        "sys.stdin", io.TextIOWrapper(io.BytesIO("\ufeffé 😀\r\n".encode(encoding)))
    )
    assert read_value("-") == "é 😀"


@pytest.mark.parametrize("content", [b"\x89PNG\r\n", b"\xff\xfe\x00"])
def test_piped_bytes_that_are_no_text_stay_whole(monkeypatch, content):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert read_value("-").encode(errors="surrogateescape") == content
