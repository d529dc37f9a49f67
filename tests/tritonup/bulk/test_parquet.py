"""Parquet in and out. The first of these tests installs pyarrow, as a user's first file does."""

import json
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tests.support.environment import CHECKOUT, scrubbed
from tests.support.wheels import write_wheel
from tests.tritonup.bulk.support import Mirror, Talker, records
from tritonup.bulk import BulkError, Options, check_file, infer_file
from tritonup.bulk.arrow import load_pyarrow
from tritonup.bulk.checking import UnservedClient
from tritonup.bulk.parquet_output import ParquetOutput
from tritonup.client.errors import RefusedError

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def arrow():
    return load_pyarrow()


def read(arrow, path):
    found = arrow.parquet.read_table(path)
    kinds = {one.name: str(one.type).replace("element: ", "") for one in found.schema}
    return kinds, found.to_pydict()


def test_nested_and_null_columns_are_carried_over_with_their_types(arrow, tmp_path):
    moment = 1_772_323_200_000_001_999
    stamp = arrow.timestamp("ns", "UTC")
    columns = {
        "text": arrow.array(["a", None, "c"]).dictionary_encode(),
        "at": arrow.array([moment, None, 0], stamp),
        "day": [date(2026, 3, 1), None, None],
        "price": [Decimal("1.50"), None, None],
        "meta": arrow.array([{"at": [moment]}, None, {}], arrow.struct({"at": arrow.list_(stamp)})),
        "pairs": arrow.array([[("k", 1)], None, []], arrow.map_(arrow.string(), arrow.int8())),
        "score": [float("nan"), 0.5, None],
        "raw": [b"\xff", None, None],
        "none": [None] * 3,
    }
    source = tmp_path / "part-0"
    arrow.parquet.write_table(arrow.table(columns), source, row_group_size=2)

    infer_file(Mirror(), "m", source, tmp_path / "out.jsonl")
    infer_file(Mirror(), "m", source, tmp_path / "out.parquet")

    first, second, _ = records(tmp_path / "out.jsonl")
    at = datetime(2026, 3, 1, 0, 0, 0, 1, UTC).isoformat()
    assert list(first["input"].values()) == [
        *("a", at, "2026-03-01", "1.50", {"at": [at]}, [["k", 1]], None, {"b64": "/w=="}, None),
    ]
    assert second["error"] == "`text` has no value."
    before, after = map(arrow.parquet.read_table, (source, tmp_path / "out.parquet"))
    same = [name for name in columns if name not in ("score", "text")]
    assert after.select(same).equals(before.select(same))
    assert after["text"].to_pylist() == after["text_out"].to_pylist() == ["a", None, "c"]


def test_an_image_of_a_data_set_is_sent_as_its_bytes(arrow, tmp_path):
    table = arrow.table({"image": [{"bytes": b"\x89PNG\0", "path": "a.png"}], "label": [3]})
    arrow.parquet.write_table(table, tmp_path / "in.parquet")
    client = Mirror(("image", "BYTES", (-1, 1)))
    infer_file(client, "m", tmp_path / "in.parquet", tmp_path / "out", Options(keep=["label"]))
    assert client.requests[0]["image"].item() == b"\x89PNG\0"
    assert records(tmp_path / "out")[0]["input"] == {"label": 3}


def test_a_damaged_file_is_refused(arrow, tmp_path):
    arrow.parquet.write_table(arrow.table({"text": ["a"]}), source := tmp_path / "in.parquet")
    source.write_bytes(source.read_bytes()[:-9])
    with pytest.raises(BulkError, match="as Parquet, so write it again"):
        infer_file(Mirror(), "m", source, None)


def test_vectors_are_lists_and_other_columns_get_a_type_that_holds_all_values(arrow, tmp_path):
    rows = [
        {"x": [0.5, 2], "n": 1, "id": 1, "mixed": 1, "error": [], "big": 2**70, "o": {}},
        {"x": [1], "n": 2, "id": 2.5, "mixed": "b\ud800", "error": [[1], None]},
    ]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    client = Mirror(("x", "FP16", (-1, 2)), ("n", "INT32", (-1, 1)))
    infer_file(client, "m", source, tmp_path / "out.parquet")
    kinds, values = read(arrow, tmp_path / "out.parquet")
    assert {name: (kinds[name], values[name]) for name in kinds if name != "error"} == {
        "line": ("int64", [1, 2]),
        "x": ("list<double>", [[0.5, 2], [1]]),
        "n": ("int64", [1, 2]),
        "id": ("double", [1, 2.5]),
        "mixed": ("string", ["1", "b\\ud800"]),
        "input.error": ("list<list<int64>>", [[], [[1], None]]),
        "big": ("string", [str(2**70), None]),
        "o": ("string", ["{}", None]),
        "x_out": ("list<float>", [[0.5, 2], None]),
        "n_out": ("int32", [1, None]),
    }
    assert [error is None for error in values["error"]] == [True, False]


def test_a_schema_gives_its_fields_their_types(arrow, tmp_path):
    fields = {
        "price": {"type": "number"},
        "due": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"type": "boolean"}},
        "who": {"type": "object"},
    }
    (source := tmp_path / "in.txt").write_text("a\n")
    client = Talker(lambda prompt: '{"price": 3, "due": null, "tags": [], "who": {"a": 1}}')
    infer_file(client, "m", source, tmp_path / "o.parquet", Options(schema={"properties": fields}))
    kinds, values = read(arrow, tmp_path / "o.parquet")
    assert [kinds[name] for name in fields] == ["double", "int64", "list<bool>", "string"]
    assert [values[name] for name in ("input", *fields)] == [["a"], [3], [None], [[]], ['{"a": 1}']]


def test_a_run_resumes_at_each_stage_and_leaves_only_its_file_and_note(
    arrow, tmp_path, monkeypatch
):
    def refuse(rows):
        if b"c" in rows:
            raise RefusedError("No key.", 401)

    def full_disk(self, journal, stream):
        raise OSError(28, "No space left on device")

    (source := tmp_path / "in.txt").write_text("a\nb\nc\n")
    target, unserved = tmp_path / "out.parquet", UnservedClient(Mirror().signature("m"), "")
    with pytest.raises(BulkError, match="No key"):
        infer_file(Mirror(before=refuse, batch=1), "m", source, target, Options(concurrency=1))
    assert check_file(unserved.signature("m"), "m", source, target).done == 2
    with monkeypatch.context() as patch, pytest.raises(BulkError, match="No space left"):
        patch.setattr(ParquetOutput, "_convert", full_disk)
        infer_file(Mirror(), "m", source, target)
    assert not target.exists()

    for _ in range(2):
        assert infer_file(unserved, "m", source, target).resumed == 3
        assert read(arrow, target)[1]["text_out"] == ["a", "b", "c"]
        assert {one.name for one in tmp_path.iterdir()} == {
            *("in.txt", "out.parquet", "out.parquet.resume"),
        }
    source.write_text("other\n")
    with pytest.raises(BulkError, match="another input"):
        infer_file(Mirror(), "m", source, target)


def test_a_finished_file_is_never_overwritten(arrow, tmp_path):
    (tmp_path / "a.txt").write_text("a")
    infer_file(Mirror(), "m", tmp_path, target := tmp_path / "out.parquet")
    assert infer_file(Mirror(), "m", tmp_path, target).resumed == 1
    (tmp_path / "b.txt").write_text("b")
    with pytest.raises(BulkError, match="cannot take the files that are new"):
        infer_file(Mirror(), "m", tmp_path, target)
    arrow.parquet.write_table(arrow.table({"mine": [1]}), target)
    with pytest.raises(BulkError, match="was changed after tritonup wrote it"):
        infer_file(Mirror(), "m", tmp_path, target)
    (tmp_path / "out.parquet.resume").unlink()
    with pytest.raises(BulkError, match="will not overwrite"):
        infer_file(Mirror(), "m", tmp_path / "*.txt", target)


@pytest.mark.exhaustive
def test_pyarrow_is_installed_once_without_a_terminal_or_a_path(tmp_path):
    def load():
        code = "from tritonup.bulk.arrow import *; print(load_pyarrow().__file__)"
        env = {"HOME": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
        command = [sys.executable, "-c", code]
        return subprocess.run(command, env=env, cwd=CHECKOUT, capture_output=True, text=True)

    if not subprocess.run([sys.executable, "-c", "import pyarrow"], env=scrubbed()).returncode:
        pytest.skip("This environment has pyarrow of its own.")
    assert "-m pip install pyarrow`" in load().stderr
    write_wheel(tmp_path, "pyarrow", "99.0", files={"pyarrow/parquet.py": ""})
    first, second = load(), load()
    assert first.stdout == second.stdout
    assert first.stdout.startswith(str(tmp_path))
    assert (first.stderr.startswith("Installing pyarrow"), second.stderr) == (True, "")
