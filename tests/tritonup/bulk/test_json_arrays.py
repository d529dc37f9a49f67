import gzip
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.bulk.support import Mirror, seen
from tritonup.bulk import BulkError, Options
from tritonup.bulk.inputs import json_array
from tritonup.bulk.inputs.opening import open_input

ROWS = [{"text": "One é", "score": float("nan")}, {"text": "Two"}]
VALUES = st.recursive(
    st.floats(allow_nan=False, allow_infinity=False) | st.integers() | st.text('a,]"\\\né'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner),
    max_leaves=3,
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(ROWS)),
        ("a.json", json.dumps(ROWS, indent=2).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.json", json.dumps(ROWS, ensure_ascii=False).encode("utf-16")),
        ("a.json", '[{"text": "One é"},\n {"text": "Two"},\n]\n'),
        ("a.jsonl", '["One é", "Two"]\n'),
        ("a.json.gz", gzip.compress(json.dumps(ROWS).encode())),
    ],
    ids=range(6),
)
def test_an_array_has_a_row_for_each_item(tmp_path, name, content):
    assert seen(tmp_path, name, content) == ["One é", "Two"]


@pytest.mark.parametrize(
    ("content", "rows"),
    [("[1, 2]", 1), ("[1, 2]\n[3, 4]\n", 2), ("[1, 2],\n[3, 4],\n", 2), ("[[1, 2],\n [3, 4]]", 2)],
)
def test_a_line_that_is_a_list_of_numbers_is_one_row(tmp_path, content, rows):
    assert seen(tmp_path, "a.json", content, ("x", "INT32", (-1, 2))) == [[1, 2], [3, 4]][:rows]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"custom_id": "a", "url": "/v1/embeddings", "body": {}}]', "one request on each line"),
        ("```json\n[\n1\n]\n```", "Remove any comments and code fences"),
        ("[]", "has no rows"),
        ('[\n"a",\n"b', r"cannot be read, number 2 \(Unterminated"),
        ('[\n"a"\n', "neither `,` nor `]` after item 1"),
        ('[\n"a"]\n["b"]', "goes on after its array"),
    ],
)
def test_a_broken_array_is_refused_whole(tmp_path, content, message):
    with pytest.raises(BulkError, match=message):
        seen(tmp_path, "a.json", content)


@settings(max_examples=25)
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1]), st.integers(1, 9))
def test_items_are_the_same_wherever_the_reads_end(tmp_path_factory, items, indent, chunk):
    path = tmp_path_factory.mktemp("t") / "a"
    path.write_text(json.dumps(["fits", *items], indent=indent))
    with (
        mock.patch.object(json_array, "_CHUNK", chunk),
        open_input(Mirror(), "m", path, Options(format="json")) as source,
    ):
        assert [row.input for row in source.rows()] == ["fits", *items]
