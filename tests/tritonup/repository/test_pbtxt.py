import random
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.tritonup.check.support import generate
from tritonup.repository import pbtxt

WORDS = ("input", "dims", "name", "parameters", "key", '"a"', "1", *'{}[]:,-\n\\"#', "${x}")


def parse(text):
    return pbtxt.parse(text, ModelConfig(), Path("config.pbtxt"))


@given(st.integers(0, 2**32))
def test_whatever_protobuf_writes_is_read_back(seed):
    rng = random.Random(seed)
    repository = generate.valid(rng, "m")
    generate.change_a_field(repository, rng)
    for config in repository.configs.values():
        document = parse(generate.render(config, rng))
        assert (document.message, document.findings) == (config, [])


@given(st.text(st.characters(codec="utf-8", exclude_characters="$")))
def test_any_string_survives_its_escapes(text):
    assert parse(str(ModelConfig(name=text))).message.name == text


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=2), max_size=12).map(" ".join))
def test_any_text_gives_findings_on_its_own_lines(text):
    document = parse(text)
    assert all(1 <= finding.line <= text.count("\n") + 1 for finding in document.findings)
    assert document.sure() or document.findings


def test_each_field_has_its_line():
    document = parse('input [\n{ name: "a" },\n{\n dims: 1 }]\nparameters {\n key: "k" }')
    places = [("input", 0), ("input", 1, "dims"), ("input", 1, "name"), ("parameters", "k")]
    assert [document.line(*where) for where in places] == [2, 4, 3, 5]


def test_only_a_field_that_could_not_be_read_is_in_doubt():
    document = parse("input { dims: x } input { dims: 1 } max_batch_size: 2")
    assert not document.sure("input") and not document.sure("input", 0, "dims")
    assert document.sure("input", 1) and document.sure("max_batch_size")


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a {" * 300_000, "limit of 16"),
        ("a: 1 " * 200, "after 100 errors"),
        ("/**/" * 250_000, "100"),
    ],
    ids=["nesting", "fields", "comments"],
)
def test_reading_stops_at_a_limit(text, says):
    findings = parse(text).findings
    assert says in findings[-1].cause and len(findings) <= 101
