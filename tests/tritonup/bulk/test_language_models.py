"""Schemas and Batch files, through the real Triton and the real OpenAI front."""

import json
from types import SimpleNamespace

import pytest

from tests.support import nvidia_vllm as nv
from tests.tritonup.bulk.support import records
from tests.tritonup.openai.support import front
from tritonup.bulk import BulkError, Options, check_file, infer_file, infer_rows, try_file
from tritonup.client import connect

pytestmark = pytest.mark.integration

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    models = {
        "chat": nv.write_model(repository, "chat"),
        "older": nv.write_model(repository, "older", release="25.09"),
    }
    with (
        nv.serve(repository) as served,
        front(tmp_path_factory.mktemp("front"), served.grpc_url, repository) as api,
        connect({"httpUrl": served.http_url, "openaiBaseUrl": f"{api.url}/v1"}) as client,
    ):
        yield SimpleNamespace(client=client, models=models, url=served.http_url)


@pytest.fixture
def client(stack):
    for model in stack.models.values():
        model.reset()
    return stack.client


def request(name, text="Hi", url="/v1/chat/completions", **body):
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]} | body
    return {"custom_id": name, "method": "POST", "url": url, "body": body}


def batch(folder, *requests):
    lines = (one if isinstance(one, str) else json.dumps(one) for one in requests)
    (folder / "batch.jsonl").write_text("\n".join(lines))
    return folder / "batch.jsonl"


@pytest.mark.parametrize("name", ["chat", "older"])
def test_a_schema_reaches_either_release_and_a_cut_answer_says_so(stack, client, name):
    model = stack.models[name]
    model.answer("{", '"n"', ":", "7", "}")
    model.answer('{"n":', *"1234567", when="endless")
    options = Options(schema=SCHEMA, parameters={"max_tokens": 6}, concurrency=1)

    whole, cut = infer_rows(client, name, ["One", "endless"], options)

    assert whole.output == {"n": 7}
    assert cut.error.startswith("The answer reached the token limit before its JSON was whole.")
    answered = [call for call in model.calls if call.outcome != "error"]
    rule = {"json": SCHEMA | {"additionalProperties": False}}
    assert [(call.constraint, call.misread) for call in answered] == [(rule, [])] * 2
    assert len(model.calls) == 2 + (name == "older")


def test_a_batch_file_gets_batchs_answers_and_resumes(stack, client, tmp_path):
    stack.models["chat"].answer(nv.Fail(), when="break")
    source = batch(
        tmp_path,
        request("first"),
        request("long", "a" * 3000),
        request("unknown", reasoning_effort="high"),
        request("route", url="/v1/embeddings"),
        "{torn",
        request("broken", "break"),
        {"custom_id": "last", "url": "/v1/responses", "body": {"model": "chat", "input": "Hi"}},
    )
    target = tmp_path / "out.jsonl"
    found = check_file(client.signature("chat"), "chat", source, target)
    assert (found.total, found.unfit, found.needs_front) == (7, 3, True)
    assert found.notes == ("`chat` answers the requests for `gpt-4o-mini`.",)

    assert infer_file(client, "chat", source, target).failed == 5
    target.write_bytes(target.read_bytes()[:-20])
    done = infer_file(client, "chat", source, target)

    assert (done.resumed, done.failed) == (6, 5)
    first, long, *unanswered, last = answers = records(target)
    assert {tuple(one) for one in answers} == {("id", "custom_id", "response", "error")}
    assert (first["custom_id"], first["error"]) == ("first", None)
    assert (first["response"]["status_code"], first["response"]["request_id"][:4]) == (200, "req_")
    assert first["response"]["body"]["choices"][0]["message"]["content"] == "Hello!"
    assert (long["response"]["status_code"], long["error"]) == (400, None)
    assert long["response"]["body"]["error"]["code"] == "context_length_exceeded"
    causes = ("`reasoning_effort`", "does not answer /v1/embeddings", "Not JSON", "EngineCore")
    for one, cause in zip(unanswered, causes, strict=True):
        assert (one["response"], cause in one["error"]["message"]) == (None, True)
    assert last["response"]["body"]["output"][0]["content"][0]["text"] == "Hello!"


def test_a_batch_file_that_cannot_run_is_refused_with_no_row_marked(stack, client, tmp_path):
    source, target = batch(tmp_path, request("a")), tmp_path / "out.jsonl"
    with connect({"httpUrl": stack.url}) as bare, pytest.raises(BulkError, match="openai true"):
        infer_file(bare, "chat", source, target)
    assert records(target) == []
    with pytest.raises(BulkError, match="leave out --max-tokens"):
        infer_file(client, "chat", source, target, Options(parameters={"max_tokens": 9}))
    with pytest.raises(BulkError, match=r"name in \.jsonl"):
        infer_file(client, "chat", source, tmp_path / "out.csv")
    with pytest.raises(BulkError, match=":3 repeats the custom_id `a`"):
        infer_file(client, "chat", batch(tmp_path, *map(request, "aba")), target)


@pytest.mark.parametrize("kind", ["batch", "short", "streamed"])
def test_a_trial_has_the_servers_own_counts_of_tokens(stack, client, tmp_path, kind):
    (model := stack.models["chat"]).answer("a", "b", "c")
    rows = [request(name) if kind == "batch" else {"text": name} for name in ("One", "Three")]
    options = Options(parameters={"max_tokens": 300} if kind == "streamed" else {})
    trial = try_file(client, "chat", batch(tmp_path, *rows), options)
    assert trial.prompt_tokens == sum(len(call.prompt_tokens) for call in model.calls) > 0
    assert trial.output_tokens == sum(call.made for call in model.calls) >= 6
    done = infer_file(client, "chat", tmp_path / "batch.jsonl", tmp_path / "out", options)
    assert done.tokens == trial.prompt_tokens + trial.output_tokens
    assert '"tokens"' not in (tmp_path / "out").read_text()
