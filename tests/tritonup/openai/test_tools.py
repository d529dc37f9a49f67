"""How tools are shown to a model, and how its calls are read."""

import json

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.openai.support import BARE_TEMPLATE, TAGGED_TEMPLATE, TIME, WEATHER
from tritonup.client.chat import ChatTemplate
from tritonup.openai import schemas
from tritonup.openai.errors import ApiError
from tritonup.openai.formats import Constraint
from tritonup.openai.tool_prompt import Dialect, find_dialect, fold
from tritonup.openai.tool_reader import ToolReader
from tritonup.openai.tools import Tool, offer

CALL = '{"name": "f", "arguments": {"a": "é"}}'
FOUND = ("f", {"a": "é"})


def read(*pieces):
    reader = ToolReader(["f", "g"])
    early = "".join(map(reader.add, pieces))
    late, calls = reader.finish()
    return early + late, [(call.name, json.loads(call.arguments)) for call in calls]


@pytest.mark.parametrize(
    ("written", "text", "calls"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", "", [FOUND]),
        (f"\n<tool_call>{CALL}", "", [FOUND]),
        (f"A <tool_call>{CALL}</tool_call> B <tool_call>{CALL}</tool_call>", "A B ", [FOUND] * 2),
        ('<|python_tag|>{"name": "g", "parameters": {}}; ' + CALL, "", [("g", {}), FOUND]),
        ('{"type": "function", "name": "g", "parameters": "{\\"b\\": 1}"}', "", [("g", {"b": 1})]),
        (f"[TOOL_CALLS] [{CALL}, {CALL}]", "", [FOUND] * 2),
        (f"<tool_call>{CALL.replace('é', '</tool_call>')}", "", [("f", {"a": "</tool_call>"})]),
        (f'[{CALL}, {{"name": "f", "argu', '{"name": "f", "argu', [FOUND]),
    ],
)
def test_each_familys_calls_are_read_however_they_arrive(written, text, calls):
    assert read(written) == read(*written) == (text, calls)


@pytest.mark.parametrize(
    "written",
    [
        *("", " ", "a < b <tool", f"Write {CALL}", CALL.replace('"f"', '"h"')),
        *('{"name": "f", "age": 3}', '{"name": ["f"]}', '<tool_call>{"name": "f", "argu'),
        *(CALL.replace("é", "\\ud800"), CALL.replace('"é"', "NaN")),
        pytest.param("<tool_call>" + "[" * 10**5, id="deep"),
    ],
)
def test_what_only_looks_like_a_call_stays_text(written):
    assert read(written) == (written, [])


@pytest.mark.parametrize("text", ["Hello", "[a link]", '{"city"', "a < b"])
def test_text_is_not_held_back(text):
    assert ToolReader(["f"]).add(text) == text


@given(st.lists(st.sampled_from(["<tool_call>", "</tool_call>", CALL, *'<[]{}" \na,', "name"])))
def test_the_result_does_not_depend_on_the_pieces_and_no_text_is_lost(parts):
    written = "".join(parts)
    text, calls = read(written)
    assert read(*parts) == read(*written) == (text, calls)
    assert calls or text == written


@pytest.mark.parametrize(
    ("source", "dialect"),
    [
        (TAGGED_TEMPLATE, Dialect(native=True, tagged=True, key="arguments")),
        (BARE_TEMPLATE, Dialect(native=True, tagged=False, key="parameters")),
        ("{% for m in messages %}{{ m.content }}{% endfor %}", Dialect()),
        (TAGGED_TEMPLATE.replace("call.function | tojson", "call.function.name"), Dialect()),
        (TAGGED_TEMPLATE.replace("tools | tojson", "''"), Dialect()),
        ("{{ raise_exception('Roles must alternate.') }}", Dialect()),
    ],
    ids=["tagged", "bare", "no tools", "calls that are not JSON", "no list", "refuses"],
)
def test_a_template_is_trusted_with_tools_only_if_its_calls_can_be_read(source, dialect):
    assert find_dialect(ChatTemplate(source=source)) == dialect


def test_a_template_that_is_kept_for_tools_is_used_for_them():
    template = ChatTemplate(source="plain", tool_source=TAGGED_TEMPLATE)
    assert (find_dialect(template).native, template.render("a")) == (True, "plain")


def test_folded_turns_alternate_and_their_calls_can_be_read_back():
    call = {"function": {"name": "f", "arguments": {"a": "é"}}}
    turns = [
        {"role": "user", "content": "A"},
        {"role": "assistant", "content": "", "tool_calls": [call, call]},
        *({"role": "tool", "content": result} for result in "BC"),
        {"role": "user", "content": "D"},
    ]
    first, called, results = fold(turns, [WEATHER], Dialect())
    assert first["content"].endswith("\n\nA") and "The weather in a city." in first["content"]
    assert read(called["content"]) == ("", [FOUND] * 2)
    assert results["role"] == "user" and all(letter in results["content"] for letter in "BCD")
    assert turns[0]["content"] == "A"


def offered(tools, choice, parallel=True):
    tools = [Tool.model_validate(tool) for tool in tools]
    return offer(tools, choice, parallel=parallel, formatted=False)


def test_tools_keep_their_own_definitions_in_a_joined_schema():
    def tool(name, kind):
        literal = {"$ref": "#/nowhere"}
        fields = {"x": {"$ref": "#/$defs/X"}, "more": {"$ref": "#"}, "$ref": {"const": literal}}
        schema = {"properties": fields, "$defs": {"X": {"type": kind}}}
        return {"type": "function", "function": {"name": name, "parameters": schema}}

    tools = offered([tool("f", "string"), tool("g", "integer")], "required", parallel=False)
    rule = jsonschema.Draft202012Validator(tools.constraint(None, "arguments").rule["json"])

    def allows(name, x):
        arguments = {"more": {"x": x}, "$ref": {"$ref": "#/nowhere"}}
        return rule.is_valid({"name": name, "arguments": arguments})

    assert [allows(*pair) for pair in (("f", "a"), ("g", 1))] == [True, True]
    assert [allows(*pair) for pair in (("f", 1), ("g", "a"), ("h", 1))] == [False] * 3


@pytest.mark.parametrize(
    ("more", "is_closed"),
    [
        ({}, True),
        ({"additionalProperties": True}, False),
        ({"required": ["unlisted"]}, False),
        ({"allOf": [{"properties": {"b": {}}}]}, False),
        ({"anyOf": [{"properties": {"b": {}}}]}, False),
    ],
)
def test_a_model_may_invent_no_keys_unless_the_schema_needs_more(more, is_closed):
    inner = {"properties": {"a": {"type": "object"}}} | more
    expected = inner | ({"additionalProperties": False} if is_closed else {})
    assert schemas.closed({"items": inner}) == {"items": expected}


def test_tools_that_are_too_large_together_cannot_be_forced():
    large = {"description": "a" * 70_000}
    tools = [{"type": "function", "function": {"name": n, "parameters": large}} for n in "fg"]
    with pytest.raises(ApiError, match="Send fewer `tools`"):
        offered(tools, "required").constraint(None, "arguments")


def test_allowed_tools_narrow_the_offer():
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [TIME]}}
    tools = offered([WEATHER, TIME], choice)
    assert (tools.mode, list(tools.functions)) == ("required", ["time"])


def test_tools_cannot_be_offered_beside_a_regex():
    with pytest.raises(ApiError, match="no way to call"):
        offered([TIME], "auto").constraint(Constraint({"regex": "a"}, "structured_outputs"), "a")
