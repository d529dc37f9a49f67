"""`--prompt`, `--schema` and `--keep`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.bulk.support import Mirror, Talker, records, seen, table
from tritonup.bulk import BulkError, Options, check_file, infer_file, infer_rows
from tritonup.bulk.formats import column_names
from tritonup.bulk.prompt import Prompt
from tritonup.bulk.schema import read_schema

FIELDS = {"id": {"type": "integer"}, "error": {"type": "string"}, "tags": {"type": "array"}}
SCHEMA = {"type": "object", "properties": FIELDS, "required": ["id"]}
ROW = {"Text": "a {n} b", "n": 3, "Customer's note": None, "tags": ["é"]}


@pytest.mark.parametrize(
    ("prompt", "sent"),
    [
        ("Sum up: {text} { n }", "Sum up: a {n} b 3"),
        ("{tags}{Customer's note}", '["é"]'),
        ('Like {"a": {"b": 1}} or {}: {n}', 'Like {"a": {"b": 1}} or {}: 3'),
        ('Like {{"a": {n}}} or {{n}}', 'Like {"a": 3} or {n}'),
    ],
)
def test_a_prompt_takes_columns_and_keeps_other_braces(prompt, sent):
    (result,) = infer_rows(Talker(), "m", [ROW], Options(prompt=prompt))
    assert result.output == {"text_output": sent}


@settings(max_examples=40)
@given(st.text('{}"a \n'), st.text("{}a\\1"))
def test_doubling_its_braces_keeps_any_text_in_a_prompt(text, value):
    doubled = text.replace("{", "{{").replace("}", "}}")
    assert Prompt(f"{{{{{doubled} {{a}}").fill({"a": value}) == f"{{{text} {value}"


def test_a_prompts_columns_find_the_header(tmp_path):
    content = "March\n\ntitle,body,other\nA,B,c\n,,d\nE,,f\n"
    assert seen(tmp_path, "a.csv", content, prompt="{title}: {body}") == [
        *("A: B", "!5: There is no value for `title`, `body`.", "E: "),
    ]
    assert seen(tmp_path, "a.txt", "One\n", prompt="Say {text}") == ["Say One"]


@pytest.mark.parametrize(
    ("client", "options", "message"),
    [
        (Talker(), {"prompt": "Say {{text}}"}, "names no column"),
        (Talker(), {"prompt": "Say {txt}"}, "has {txt}, and the row has `id`, `text`"),
        (Talker(), {"prompt": "{id}", "columns": {"text_input": "id"}}, "leave out --column"),
        (Mirror(("id", "FP32", (-1, 1))), {"prompt": "{id}"}, "a model that takes one text"),
        (Mirror(), {"schema": SCHEMA}, "not a language model"),
        (Talker(), {"schema": {"type": "array"}}, "must describe an object"),
        (Talker(), {"schema": {"topic": "string"}}, "must describe an object"),
        (Talker(), {"schema": {"properties": {"a": {"type": "str"}}}}, 'no type "str"'),
        (Talker(), {"schema": {"properties": {"a": {"$ref": "a.json"}}}}, "part of this schema"),
        (Talker(), {"schema": {"properties": {"a": {"pattern": "("}}}}, "not a JSON schema"),
        (Talker(), {"keep": ["id,idd"]}, "no column `idd` to keep"),
        (Talker(), {"sheet": "One"}, "leave out --sheet"),
    ],
)
def test_a_wrong_option_is_refused_without_a_server(tmp_path, client, options, message):
    (source := tmp_path / "a.csv").write_text("id,text\n1,a\n")
    with pytest.raises(BulkError, match=message):
        check_file(client.signature("m"), "m", source, tmp_path / "o.csv", Options(**options))
    assert list(tmp_path.iterdir()) == [source]


def test_a_schemas_fields_are_columns_and_a_bad_answer_fails_its_row(tmp_path):
    replies = ['{"id": 7, "error": "=none", "tags": ["a"]}', '{"id": 8}', '{"id": 9, "er', "{}"]
    (tmp_path / "a.csv").write_text("id,text,more\n" + "".join(f"r{n},{n},x\n" for n in range(4)))
    client = Talker(lambda prompt: replies[int(prompt[0])])
    options = Options(schema=SCHEMA, keep=["ID"])

    done = infer_file(client, "m", tmp_path / "a.csv", tmp_path / "out.csv", options)

    header, full, bare, cut, unfit = table(tmp_path / "out.csv")
    assert header == ["line", "input.id", "id", "output.error", "tags", "error"]
    assert (full, bare) == (["2", "r0", "7", "'=none", '["a"]', ""], ["3", "r1", "8", "", "", ""])
    assert cut[-1].endswith('The answer was: {"id": 9, "er')
    assert "'id' is a required property" in unfit[-1]
    assert (done.failed, len(client.requests)) == (2, 4)
    assert json.dumps(SCHEMA) in client.requests[0]["text_input"]


def test_a_run_stops_early_if_no_answer_is_whole(tmp_path):
    (source := tmp_path / "a.txt").write_text("a\n" * 300)
    client = Talker(lambda prompt: '{"id')
    with pytest.raises(BulkError, match=r"Each of the first \d+ answers failed.*--max-tokens"):
        infer_file(client, "m", source, tmp_path / "o", Options(schema=SCHEMA, concurrency=1))
    assert len(client.requests) < 120
    options = Options(schema=SCHEMA, concurrency=1, keep_going=True)
    assert infer_file(client, "m", source, tmp_path / "o", options).failed == 300


@pytest.mark.parametrize(
    "saved",
    [
        SCHEMA,
        {"name": "n", "schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
    ],
)
def test_a_schema_may_be_saved_as_openai_takes_it(tmp_path, saved):
    (tmp_path / "s.json").write_text(json.dumps(saved), "utf-16")
    assert read_schema(tmp_path / "s.json") == SCHEMA


@pytest.mark.parametrize(
    ("keep", "kept"),
    [(["b,c", "a"], {"b,c": 2, "a": 1}), (["A,text"], {"a": 1, "text": "t"}), ([""], {})],
)
def test_only_the_columns_to_keep_are_written(tmp_path, keep, kept):
    (source := tmp_path / "a.jsonl").write_text('{"a": 1, "b,c": 2, "text": "t"}')
    for resumed in (0, 1):
        done = infer_file(Mirror(), "m", source, tmp_path / "out", Options(keep=keep))
        assert (done.resumed, records(tmp_path / "out")[0]["input"]) == (resumed, kept)


@pytest.mark.parametrize("change", [{"prompt": "{text}!"}, {"keep": []}, {"schema": SCHEMA}])
def test_a_run_does_not_resume_with_another_prompt_schema_or_columns(tmp_path, change):
    (source := tmp_path / "a.txt").write_text("a\n")
    infer_file(Talker(), "m", source, tmp_path / "out")
    with pytest.raises(BulkError, match=rf"other options \({next(iter(change))}\)"):
        infer_file(Talker(), "m", source, tmp_path / "out", Options(**change))


NAMES = st.lists(st.sampled_from(["a", "input.a", "line", "error", "output.error"]), unique=True)


@settings(max_examples=40)
@given(NAMES, NAMES)
def test_no_two_columns_share_a_name(inputs, outputs):
    assert len(set(column_names(inputs, outputs))) == len(inputs) + len(outputs) + 2
