"""What can be known of a run before it starts."""

import json
import time

import pytest
from llguidance import LLMatcher

from tests.tritonup.bulk.support import Mirror, Talker
from tritonup.bulk import BulkError, Options, check_file, infer_file, try_file
from tritonup.bulk.schema import FORMATS, UNENFORCED

SIGNATURE = Mirror().signature("m")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n1,\n2,b\n3,\n4,d\n5,e\n")
    return tmp_path / "in.csv"


def test_a_check_counts_what_is_done_and_what_will_fail(source, tmp_path):
    target = tmp_path / "out.jsonl"
    found = check_file(SIGNATURE, "m", source, target)
    assert (found.total, found.done, found.unfit, found.to_send) == (5, 0, 2, 3)
    assert list(tmp_path.iterdir()) == [source]

    infer_file(Mirror(), "m", source, target)
    target.write_bytes(b"".join(target.read_bytes().splitlines(keepends=True)[:2]))
    found = check_file(SIGNATURE, "m", source, target, Options(give_up_on=[6]))
    assert (found.done, found.failed, found.unfit, found.to_send) == (2, 1, 2, 1)
    assert found.first_unfit == "Line 4: `text` has no value."
    with pytest.raises(BulkError, match="another release"):
        check_file(SIGNATURE, "m", source, target, release="new")


@pytest.mark.parametrize(
    ("name", "message"),
    [("no/out.csv", "Cannot write"), ("in.csv", "will not overwrite"), ("o.xlsx", "cannot write")],
)
def test_a_check_refuses_an_output_that_a_run_would(source, tmp_path, name, message):
    with pytest.raises(BulkError, match=message):
        check_file(SIGNATURE, "m", source, tmp_path / name)


def test_a_check_refuses_the_schemas_that_the_engine_would(source):
    values = {"uniqueItems": True, "minContains": 1, "maxContains": 1}
    fields = [{key: values.get(key, {})} for key in UNENFORCED]
    fields += [{"type": "string", "format": name} for name in (*FORMATS, "path")]
    fields += [{"type": "integer", "format": "int32"}, {"properties": {"not": {}}}]
    refused = 0
    for field in fields:
        schema = {"properties": {"a": {"type": "array", "items": {"anyOf": [field]}}}}
        arguments = Talker().signature("m"), "m", source, None, Options(schema=schema)
        if LLMatcher.validate_grammar(LLMatcher.grammar_from_json_schema(json.dumps(schema))):
            refused += 1
            with pytest.raises(BulkError, match=r"Remove `\w+` at #/properties/a/items/anyOf/0,"):
                check_file(*arguments)
        else:
            assert check_file(*arguments).to_send == 3
    assert refused == len(UNENFORCED) + 1


def test_a_trial_draws_the_same_rows_from_all_over_the_file(tmp_path):
    (source := tmp_path / "in.txt").write_text("\n".join(map(str, range(1000))))
    options = Options(prompt="Say {text}")
    one, same, other = (
        try_file(Mirror(), "m", source, options, rows=20, seed=seed) for seed in (1, 1, 2)
    )
    lines = [result.line for result in one.results]
    assert one.texts == same.texts == [f"Say {line - 1}" for line in lines] != other.texts
    assert (one.total, len(set(lines)), one.prompt_tokens) == (1000, 20, None)
    assert max(lines) - min(lines) > 500
    assert lines != sorted(lines)
    assert list(tmp_path.iterdir()) == [source]


def test_a_trial_starts_no_row_after_its_time(tmp_path):
    (source := tmp_path / "in.txt").write_text("a\n" * 200)
    client = Talker(lambda prompt: time.sleep(0.02) or prompt)
    trial = try_file(client, "m", source, Options(concurrency=1), seconds=0)
    assert 1 <= len(trial.results) == len(client.requests) < 200
