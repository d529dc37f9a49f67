"""The options that the commands share, as far as they need no server."""

import json

import pytest
import typer

from tests.support.project import Project
from tests.tritonup.bulk.support import Talker
from tests.tritonup.bulk.test_folders import fill, pdf
from tritonup.bulk import BulkError
from tritonup.errors import InferenceError
from tritonup.stack import Stack
from tritonup_cli.inference.file_options import FileOptions

SIGNATURE = Talker().signature("m")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def checked(project, name, **typed):
    stack, given = Stack(project.files, name), FileOptions(**typed)
    options = given.for_model(stack, "m", SIGNATURE)
    return options, given.check(stack, "m", SIGNATURE, options)


def test_a_batch_file_needs_the_front_or_the_adapter_before_anything_is_rented(project, tmp_path):
    request = {"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "Hi"}}
    (source := tmp_path / "batch.jsonl").write_text(json.dumps(request))
    for name in ("local", "sagemaker"):
        assert checked(project, name, input=source)[1].to_send == 1
    project.configure("local", openai=None, modelAliases=None)
    with pytest.raises(BulkError, match="`pulumi config set openai true`"):
        checked(project, "local", input=source)


def test_a_schema_makes_room_for_its_answer_and_asks_for_a_template(project, tmp_path):
    (source := tmp_path / "in.txt").write_text("a")
    (schema := tmp_path / "s.json").write_text('{"properties": {"a": {}}}')
    for most, expected in ((None, 1024), (64, 64)):
        typed = {"input": source, "schema": schema, "max_tokens": most, "no_chat": True}
        assert checked(project, "local", **typed)[0].parameters["max_tokens"] == expected
    with pytest.raises(InferenceError, match="add --no-chat"):
        checked(project, "local", input=source, schema=schema)
    with pytest.raises(typer.BadParameter, match="contradicts"):
        FileOptions(system="Be brief.", no_chat=True)


def test_scanned_pages_are_mentioned_before_anything_is_rented(project, tmp_path, capsys):
    checked(project, "local", input=fill(tmp_path / "in", {"a.pdf": pdf("One", "", "Two")}))
    assert "are left out of 1 PDF: `a.pdf`." in capsys.readouterr().err


def test_a_row_that_looks_like_a_header_is_data_with_one_header(project, tmp_path):
    (source := tmp_path / "in.csv").write_text("text,label\nhello,pos\nmood,text\n")
    with pytest.raises(BulkError, match="--one-header"):
        checked(project, "local", input=source)
    assert checked(project, "local", input=source, one_header=True)[1].to_send == 2
