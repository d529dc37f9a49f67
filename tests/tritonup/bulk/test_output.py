import asyncio
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.bulk.support import Mirror, records, table
from tritonup.bulk import BulkError, Options, ainfer_file, infer_file
from tritonup.client.errors import RefusedError

TABLE = 'id,text\n1,"two\r\nlines, ""é"""\n2,\n3,=1+1\n4,last\n'


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "in.csv"
    path.write_bytes(TABLE.encode())
    return path


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
@settings(max_examples=15)
@given(cut=st.integers(0, 330), zeros=st.sampled_from([0, 40]))
def test_a_file_cut_anywhere_resumes_to_the_same_bytes(tmp_path_factory, name, cut, zeros):
    folder = tmp_path_factory.mktemp("t")
    source, target = folder / "in.csv", folder / name
    source.write_bytes(TABLE.encode())
    infer_file(Mirror(), "m", source, target)
    whole = target.read_bytes()
    cut %= len(whole)
    target.write_bytes(whole[:cut] + bytes(zeros))

    client = Mirror()
    done = infer_file(client, "m", source, target)

    assert target.read_bytes() == whole
    assert (done.total, done.done, done.failed) == (4, 4, 1)
    assert sum(len(request["text"]) for request in client.requests) == [3, 2, 2, 1][done.resumed]


def test_a_finished_run_sends_nothing_again(source, tmp_path):
    infer_file(Mirror(), "m", source, tmp_path / "out.csv")
    client = Mirror()
    assert infer_file(client, "m", source, tmp_path / "out.csv").resumed == 4
    assert client.requests == []


@pytest.mark.parametrize(("first", "then"), [("text", ["text"]), (["text"], "text")])
def test_the_command_and_a_program_resume_each_others_runs(source, tmp_path, first, then):
    for column, resumed in ((first, 0), (then, 4)):
        options = Options(columns={"text": column})
        assert infer_file(Mirror(), "m", source, tmp_path / "out.csv", options).resumed == resumed


def test_a_model_that_broke_between_runs_marks_no_row(source, tmp_path):
    def broken(rows):
        raise RefusedError("CUDA error", 500)

    target = tmp_path / "out.jsonl"
    infer_file(Mirror(), "m", source, target)
    target.write_bytes(target.read_bytes()[:-5])
    with pytest.raises(BulkError, match="fails on a row that it answered earlier"):
        infer_file(Mirror(before=broken), "m", source, target, Options(patience=0))
    assert len(records(target)) == 3


@pytest.mark.parametrize("change", ["input", "model", "release", "options", "edit", "append"])
def test_a_run_is_not_resumed_after_a_change(source, tmp_path, change):
    target, client = tmp_path / "out.jsonl", Mirror()
    infer_file(client, "m", source, target)
    content = target.read_bytes()
    content = {"edit": content.replace(b"=1+1", b"=2+2"), "append": content + b"mine"}.get(
        change, content[:-5]
    )
    target.write_bytes(content)
    if change == "input":
        source.write_bytes(TABLE.replace("last", "LAST").encode())
    client.release = "new" if change == "release" else ""
    options = Options(parameters={"seed": 1} if change == "options" else {})

    with pytest.raises(
        BulkError, match="was changed" if change in ("edit", "append") else f"other {change}"
    ):
        infer_file(client, "other" if change == "model" else "m", source, target, options)

    assert target.read_bytes() == content
    if change == "release":
        assert infer_file(client, "m", source, target, Options(any_release=True)).resumed == 3


@pytest.mark.parametrize("mine", ["out.csv", "out.csv.resume"])
def test_someone_elses_file_is_never_overwritten(source, tmp_path, mine):
    (tmp_path / mine).write_text("mine")
    with pytest.raises(BulkError, match=r"will not overwrite|needs the name"):
        infer_file(Mirror(), "m", source, tmp_path / "out.csv")
    with pytest.raises(BulkError, match="will not overwrite"):
        infer_file(Mirror(), "m", source, source)
    assert ((tmp_path / mine).read_text(), source.read_bytes()) == ("mine", TABLE.encode())


def test_a_file_put_in_place_of_our_output_is_not_overwritten_either(source, tmp_path):
    infer_file(Mirror(), "m", source, tmp_path / "out.csv")
    (tmp_path / "out.csv").write_text("mine")
    with pytest.raises(BulkError, match="was changed after tritonup wrote it"):
        infer_file(Mirror(), "m", source, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "mine"


def test_an_input_that_changes_during_the_run_is_reported(source, tmp_path):
    client = Mirror(before=lambda rows: source.write_text("id,text\n"))
    with pytest.raises(BulkError, match="changed during the run"):
        infer_file(client, "m", source, tmp_path / "out.csv")


def test_a_run_has_its_output_to_itself_until_it_is_cancelled(source, tmp_path):
    target, released = tmp_path / "out.jsonl", threading.Event()

    async def run():
        started, stuck = asyncio.Event(), Mirror(before=lambda rows: released.wait(60))
        first = asyncio.create_task(
            ainfer_file(stuck, "m", source, target, on_progress=lambda _: started.set())
        )
        await started.wait()
        with pytest.raises(BulkError, match="Another run is writing"):
            await ainfer_file(Mirror(), "m", source, target)
        first.cancel()
        with pytest.raises(asyncio.CancelledError):
            await first
        return await ainfer_file(Mirror(), "m", source, target)

    assert asyncio.run(run()).done == len(records(target)) == 4
    released.set()


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "\t=1", "+4917012345678", "-3.5", "a=b"]
    source = tmp_path / "in.csv"
    source.write_text("text,=error,error\n" + "".join(f'"{text}",1,2\n' for text in texts))
    infer_file(Mirror(), "m", source, tmp_path / "out.csv")
    header, *rows = table(tmp_path / "out.csv")
    safe = [*(f"'{text}" for text in texts[:6]), *texts[6:]]
    assert header == ["line", "text", "'=error", "input.error", "text_out", "error"]
    assert [row[1] for row in rows] == [row[4] for row in rows] == safe
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_small_output_gets_a_column_for_each_number(tmp_path):
    (tmp_path / "in.jsonl").write_text(
        '{"id": "a", "x": [0.1, -2]}\n{"x": [1], "note": {"b": 1}}\n'
    )
    infer_file(Mirror(("x", "FP32", (-1, 2))), "m", tmp_path / "in.jsonl", tmp_path / "out.csv")
    header, good, bad = table(tmp_path / "out.csv")
    assert header == ["line", "id", "x", "note", "x_out[0]", "x_out[1]", "error"]
    assert good == ["1", "a", "[0.1, -2]", "", "0.1", "-2.0", ""]
    assert bad[:6] == ["2", "", "[1]", '{"b": 1}', "", ""]
    assert "has the shape [2]" in bad[6]
