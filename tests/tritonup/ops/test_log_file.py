import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.errors import TritonupError
from tritonup.ops.log_file import log_lines


@given(
    st.lists(st.sampled_from(["\n", "a\n", "é" * 20_000 + "\n"]), max_size=9), st.integers(0, 10)
)
def test_the_last_lines_are_those_that_tail_gives(tmp_path_factory, lines, count):
    path = tmp_path_factory.getbasetemp() / "tail.log"
    path.write_text("".join(lines), encoding="utf-8")
    assert list(log_lines(path, lines=count, follow=False)) == (lines[-count:] if count else [])


def test_following_waits_for_whole_lines_and_starts_again_with_the_server(tmp_path, monkeypatch):
    path = tmp_path / "triton.log"
    path.write_text("first start\nhalf a")
    changes = [
        lambda: path.write_text("first start\nhalf a line\n"),
        lambda: path.write_text("a second start, which is longer than the first\n"),
        path.unlink,
        lambda: path.write_bytes(b"third \xff\n"),
    ]
    monkeypatch.setattr("time.sleep", lambda _: changes.pop(0)())
    following = log_lines(path, lines=5, follow=True)
    assert [next(following)[:12] for _ in range(4)] == [
        *("first start\n", "half a line\n", "a second sta", "third \ufffd\n")
    ]


def test_a_missing_file_names_the_next_step(tmp_path):
    with pytest.raises(TritonupError, match="pulumi up"):
        next(log_lines(tmp_path / "absent", lines=1, follow=True))
