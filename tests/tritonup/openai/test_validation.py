"""What the front refuses before it asks Triton anything."""

import gzip
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.openai.support import HELLO, TIME, WEATHER, Api, message, refusal
from tritonup.errors import RepositoryError
from tritonup.openai.adapter import Adapter
from tritonup.openai.routes import chat, completions, embeddings, rerank, responses

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"
EMBEDDINGS, RERANK, AUDIO = "/v1/embeddings", "/v2/rerank", "/v1/audio/transcriptions"
LEAST = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "a"},
    RESPONSES: {"input": "a"},
    EMBEDDINGS: {"input": "a"},
    RERANK: {"query": "a", "documents": ["b"]},
}
SHAPES = chat.Chat, completions.Completion, responses.Asked, embeddings.Embeddings, rerank.Rerank
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
SCHEMA_PARAM = "response_format.json_schema.schema"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """In this process. Its one model is `m`, and its Triton is a closed port of ours."""
    (repository := tmp_path_factory.mktemp("models")).joinpath("m/1").mkdir(parents=True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outputs = {"httpUrl": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        with Adapter(outputs, repository) as adapter:
            yield Api(adapter.base_url.removesuffix("/v1"), adapter.api_key)


def ask(api, path, **more):
    return api.post(path, **({"model": "m"} | LEAST[path] | more))


def with_schema(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("path", "more", "param"),
    [
        (CHAT, {"temperature": 2.1}, "temperature"),
        (CHAT, {"temperature": "0.5"}, "temperature"),
        (CHAT, {"n": 129}, "n"),
        (CHAT, {"n": True}, "n"),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"seed": 10**30}, "seed"),
        (CHAT, {"stop": [""]}, "stop[0]"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": ["Hi"]}, "messages[0]"),
        (CHAT, {"messages": [*HELLO, {"role": "robot", "content": ""}]}, "messages[1].role"),
        (CHAT, {"messages": [{"role": "user", "content": [{}]}]}, "messages[0].content"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format"),
        (CHAT, {"structured_outputs": {"regex": "a", "choice": ["a"]}}, "structured_outputs"),
        (CHAT, {"structured_outputs": {"regex": "a"}, **with_schema({})}, "structured_outputs"),
        (CHAT, {"tools": [TIME, TIME]}, "tools"),
        (CHAT, {"tools": [TIME | {"function": {"name": 'a"'}}]}, "tools[0].function.name"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"tools": [TIME], "tool_choice": WEATHER}, "tool_choice"),
        (CHAT, {"tools": [TIME], "tool_choice": "any"}, "tool_choice"),
        (COMPLETIONS, {"prompt": [1, 2]}, "prompt"),
        (COMPLETIONS, {"prompt": ["a"] * 65, "n": 2}, "n"),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, "text.format"),
        (EMBEDDINGS, {"input": ["a", ""]}, "input[1]"),
        (EMBEDDINGS, {"input": ["a"] * 2049}, "input"),
        (EMBEDDINGS, {"encoding_format": "int8"}, "encoding_format"),
        (RERANK, {"documents": ["a", {"title": "b"}]}, "documents[1]"),
        (RERANK, {"query": "a" * 10**5, "documents": ["a"] * 1000}, "query"),
    ],
)
def test_a_bad_value_is_told_by_its_name(api, path, more, param):
    response = ask(api, path, **more)
    assert refusal(response) == (400, param, "invalid_value")
    assert f"`{param}`" in message(response)


@pytest.mark.parametrize(
    ("path", "more", "param"),
    [
        (CHAT, {"logit_bias": {"1": 5}}, "logit_bias"),
        (CHAT, {"store": True}, "store"),
        (CHAT, {"reasoning_effort": "low"}, "reasoning_effort"),
        (CHAT, {"functions": [TIME["function"]]}, "functions"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"messages": IMAGE}, "messages[0].content"),
        (CHAT, {"tools": [{"type": "custom", "custom": {}}]}, "tools[0].custom"),
        (COMPLETIONS, {"suffix": "a"}, "suffix"),
        (COMPLETIONS, {"best_of": 3}, "best_of"),
        (COMPLETIONS, {"echo": True, "logprobs": 0}, "echo"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "tools"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"input": [{"type": "function_call_output"}]}, "input[0].type"),
        (RERANK, {"max_chunks_per_doc": 5}, "max_chunks_per_doc"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(api, path, more, param):
    assert refusal(ask(api, path, **more)) == (400, param, "unsupported_parameter")


@pytest.mark.parametrize(
    ("more", "param"),
    [
        ({"model": None}, "model"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].tool_call_id"),
    ],
)
def test_what_is_missing_is_named(api, more, param):
    assert refusal(ask(api, CHAT, **more)) == (400, param, "missing_required_parameter")


def test_the_likeliest_mistakes_get_their_remedy(api):
    assert "Did you mean `max_tokens`?" in message(ask(api, CHAT, max_token=5))
    assert "check_embedding_ctx_length=False" in message(ask(api, EMBEDDINGS, input=[[1, 2]]))


def test_a_good_request_is_told_to_wait_for_triton(api):
    nothing = {"store": False, "logit_bias": {}, "stop": [], "audio": None, "tools": []}
    nothing |= with_schema({"type": "array", "items": {"$ref": "#"}})
    body = b"\xef\xbb\xbf" + json.dumps({"model": "m", "messages": HELLO} | nothing).encode()
    response = api.send("POST", CHAT, data=body)
    assert refusal(response) == (503, None, "unavailable")
    assert 1 <= int(response.headers["Retry-After"]) <= 60


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (nested(20), "20 levels"),
        ({"description": "a" * 2**17}, "131,072"),
        ({"type": "text"}, "no type"),
        ({"properties": {"a": "string"}}, "where a schema belongs"),
        ({"type": "array", "items": [{}]}, "prefixItems"),
        ({"type": "array", "minItems": 10**9}, "minItems"),
        ({"anyOf": [{"type": "null"}, {"$ref": "#"}]}, "circle"),
        ({"$ref": "other.json"}, "part of this schema"),
        ({"$ref": "#/default", "default": nested(50)}, "part of this schema"),
        ({"$defs": {f"{n}": {"$ref": f"#/$defs/{n // 2}"} for n in range(999)}}, "definitions"),
    ],
)
def test_a_schema_that_would_burden_the_engine_is_refused(api, schema, words):
    response = ask(api, CHAT, **with_schema(schema))
    assert refusal(response) == (400, SCHEMA_PARAM, "invalid_value")
    assert words in message(response)
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    forced = ask(api, CHAT, tools=[tool], tool_choice="required")
    assert refusal(forced)[1] == "tools[0].function.parameters"


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b"[]", b"[" * 100_000, b'{"n": NaN}', b'{"a": "\\ud800"}', "{}".encode("utf-16")],
    ids=lambda body: repr(body[:20]),
)
def test_a_body_that_is_no_json_object_is_refused(api, body):
    assert refusal(api.send("POST", CHAT, data=body))[:2] == (400, None)


def test_a_large_body_is_refused_however_it_comes(api):
    large, packed = b" " * (2**23 + 1), {"Content-Encoding": "gzip"}
    for options in (
        {"data": large},
        {"data": iter([large])},
        {"data": gzip.compress(large), "headers": packed},
    ):
        assert refusal(api.send("POST", CHAT, **options)) == (413, None, "request_too_large")


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"response_format": "srt"}, "response_format"),
        ({"prompt": "Names."}, "prompt"),
        ({"temperature": "0.5"}, "temperature"),
        ({"timestamp_granularities[]": "word"}, "timestamp_granularities"),
        ({"model": ""}, "model"),
        ({"a" * 40: "b"}, "a" * 40),
    ],
)
def test_a_transcription_is_judged_like_the_rest(api, fields, param):
    response = api.send("POST", AUDIO, files={"file": b"a"}, data={"model": "m"} | fields)
    assert refusal(response)[:2] == (400, param)


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("application/json", b"{}"),
        ("multipart/form-data", b"a"),
        ("multipart/form-data; boundary=b", b"a"),
        ("multipart/form-data; boundary=b", b"--b\r\nno colon\r\n\r\na\r\n--b--"),
        (
            "multipart/form-data; boundary=b",
            b"--b\r\nContent-Disposition: form-data; name=file\r\n\r\na",
        ),
    ],
)
def test_a_damaged_form_is_the_requests_fault(api, kind, body):
    response = api.send("POST", AUDIO, data=body, headers={"Content-Type": kind})
    assert refusal(response)[:2] == (400, "file")


@pytest.mark.parametrize("path", ["/v1/images/generations", "/chat/completions", "/", "/v1/%ff%0a"])
def test_an_unknown_route_lists_those_that_exist(api, path):
    response = api.post(path)
    assert refusal(response) == (404, None, "unknown_url")
    assert CHAT in message(response)


def test_a_wrong_method_names_the_right_one(api):
    response = api.send("GET", CHAT)
    assert (refusal(response)[0], "POST" in message(response)) == (405, True)


_WORDS = st.sampled_from(
    """type role content text function name schema json_schema json format user tool object $ref #
    properties items anyOf enum required auto tool_calls arguments parameters choice""".split()  # noqa: SIM905
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-9, 9) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=3),
    max_leaves=8,
)


@pytest.mark.parametrize(("path", "shape"), [*zip(LEAST, SHAPES, strict=True)], ids=list(LEAST))
@given(data=st.data())
def test_no_value_of_any_parameter_breaks_the_front(api, path, shape, data):
    name = data.draw(st.sampled_from([*shape.model_fields, *shape.refused]))
    assert refusal(ask(api, path, **{name: data.draw(_VALUES)}))[0] in (400, 404, 503)


@given(st.dictionaries(_WORDS, _VALUES))
def test_no_schema_breaks_the_front(api, schema):
    assert refusal(ask(api, CHAT, **with_schema(schema)))[0] in (400, 503)


def test_the_adapter_needs_the_repository(tmp_path):
    with pytest.raises(RepositoryError, match="no folder"):
        Adapter({}, tmp_path / "none")
