"""Chat, completions and responses, through the real Triton to a backend as strict as NVIDIA's."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import pytest

from tests.support import nvidia_vllm as nv
from tests.support.triton import wait_for
from tests.tritonup.openai import clients
from tests.tritonup.openai.support import (
    BARE_TEMPLATE,
    HELLO,
    TAGGED_TEMPLATE,
    TIME,
    WEATHER,
    Api,
    deltas,
    front,
    message,
    read_events,
    refusal,
    said,
    write_settings,
)
from tritonup.openai import shipping
from tritonup.openai.adapter import Adapter
from tritonup.openai.settings import RECHECK_SECONDS

pytestmark = pytest.mark.integration
PROMPT = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
PROMPT_TOKENS = 21
ALIASES = {"gpt-4o-mini": "chat"}
PARIS = '{"city": "Paris"}'
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
CLOSED = {"additionalProperties": False}
NAMED = {"type": "function", "function": {"name": "weather"}}
each_spelling = pytest.mark.parametrize("name", ["chat", "llama"])


def formatted(schema=SCHEMA):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}
    }


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """`chat` knows no tools. `llama` is of the older release, and its tokenizer adds a BOS."""
    repository, spare = tmp_path_factory.mktemp("models"), tmp_path_factory.mktemp("tokenizers")
    bare = nv.write_tokenizer(spare / "bare", template=BARE_TEMPLATE, adds_bos=True)
    tagged = nv.write_tokenizer(spare / "tagged", template=TAGGED_TEMPLATE)
    models = {
        "chat": nv.write_model(repository, "chat"),
        "llama": nv.write_model(repository, "llama", release="25.09", tokenizer=bare),
        "qwen": nv.write_model(repository, "qwen", tokenizer=tagged),
    }
    folder = tmp_path_factory.mktemp("front")
    with (
        nv.serve(repository) as served,
        front(folder, served.grpc_url, repository, aliases=ALIASES) as api,
    ):
        yield SimpleNamespace(api=api, models=models, served=served, repository=repository)


@pytest.fixture
def api(stack):
    yield stack.api
    wait_for(lambda: stack.api.metric("requests_in_flight") == 0)
    calls = [call for model in stack.models.values() for call in model.calls]
    for model in stack.models.values():
        model.reset()
    assert [call.misread for call in calls if call.misread] == []
    assert "ERROR" not in stack.api.log


@pytest.fixture
def models(stack, api):
    return stack.models


@pytest.fixture
def chat(models):
    return models["chat"]


def test_a_chat_has_every_field_that_clients_need(api, chat):
    answer = api.chat("gpt-4o-mini", seed=None, max_tokens=None, user="me")

    assert answer.pop("id").startswith("chatcmpl-")
    assert type(answer.pop("created")) is int
    reply = {"role": "assistant", "content": "Hello!", "refusal": None}
    assert answer == {
        "object": "chat.completion",
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "message": reply, "logprobs": None, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 4, "total_tokens": 25},
    }
    (call,) = chat.calls
    assert (call.prompt, call.sampling) == (PROMPT, {"max_tokens": 2048 - PROMPT_TOKENS})
    assert call.parameters == {"tritonup_strict": True}


def test_a_stream_has_the_role_first_and_the_usage_last(api, chat):
    chat.answer("Hel", b"\xc3", b"\xa9", ["l", "o"], "\n\ndata: x")
    *chunks, usage, done = events = api.events(stream_options={"include_usage": True})

    assert deltas(events)[0]["role"] == "assistant"
    assert [delta.get("content") for delta in deltas(events)[1:]] == [
        *("Hel", "é", "lo", "\n\ndata: x", None)
    ]
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks][-2:] == [None, "stop"]
    assert {(c["id"], c["object"], c["usage"]) for c in chunks} == {
        (usage["id"], "chat.completion.chunk", None)
    }
    counts = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": 7, "total_tokens": 28}
    assert (usage["choices"], usage["usage"], done) == ([], counts, "[DONE]")
    assert all(event["choices"] for event in api.events()[:-1])


def test_a_token_is_sent_before_the_next_is_made(api, chat):
    chat.answer("early", nv.Stall(), "late")
    with api.open() as response:
        lines = response.iter_lines(chunk_size=None)
        assert any(b"early" in line for line in lines)
        wait_for(lambda: chat.calls[0].outcome == "stalled")
        chat.resume()
        assert any(b"late" in line for line in lines)


@each_spelling
def test_sampling_parameters_reach_the_backend_in_a_form_that_it_takes(api, models, name):
    same = {"presence_penalty": 1, "frequency_penalty": -1.5, "min_p": 0.1, "min_tokens": 1}
    api.chat(name, **same, top_p=0, top_k=0, stop="x", seed=-1, logit_bias={}, max_tokens=10**6)

    (call,) = models[name].calls
    changed = {"top_p": 1, "temperature": 0, "top_k": -1, "stop": ["x"], "seed": 2**63 - 1}
    assert call.sampling == same | changed | {"max_tokens": 2048 - len(call.prompt_tokens)}


def test_an_answer_ends_at_its_limit_or_before_a_stop_string(api):
    (cut,) = api.chat(max_completion_tokens=2, max_tokens=9)["choices"]
    (stopped,) = api.chat(stop=["!", "ll"])["choices"]
    assert (cut["message"]["content"], cut["finish_reason"]) == ("Hello", "length")
    assert (stopped["message"]["content"], stopped["finish_reason"]) == ("He", "stop")


def test_each_choice_is_a_request_with_a_seed_of_its_own(api, chat):
    answer = api.chat(n=3, seed=5)
    assert [(c["index"], c["message"]["content"]) for c in answer["choices"]] == [
        (index, "Hello!") for index in range(3)
    ]
    assert answer["usage"]["prompt_tokens"] == PROMPT_TOKENS
    assert answer["usage"]["completion_tokens"] == 12
    assert sorted(call.sampling["seed"] for call in chat.calls) == [5, 6, 7]
    events = api.events(n=2)
    assert said(events, 0) == said(events, 1) == "Hello!"


def test_the_model_sees_one_begin_token(api, models):
    answer = api.chat("llama")
    streamed = api.events(model="llama", stream_options={"include_usage": True})[-2]
    tokens = models["llama"].calls[0].prompt_tokens
    assert (tokens[0], tokens.count(256)) == (256, 1)
    assert answer["usage"]["prompt_tokens"] == streamed["usage"]["prompt_tokens"] == len(tokens)


def test_messages_reach_the_template_as_text_and_it_may_refuse_them(api, models):
    parts = [{"type": "text", "text": "{{ 1 + 1 }}"}, {"type": "text", "text": "é"}]
    messages = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    api.chat("qwen", messages, chat_template_kwargs={"think": False, "messages": []})
    assert models["qwen"].calls[0].prompt == (
        "[system]Be brief.<|im_end|>[user]{{ 1 + 1 }}\né<|im_end|>[assistant](no thought)"
    )
    refused = api.try_chat("llama", [{"role": "assistant", "content": "Hi"}])
    assert refusal(refused) == (400, "messages", "invalid_value")
    assert "User first." in message(refused)


def test_logprobs_cover_the_answers_tokens_and_not_its_end(api):
    content = api.chat(logprobs=True, top_logprobs=2)["choices"][0]["logprobs"]["content"]
    assert [one["token"] for one in content] == ["Hel", "lo", "!"]
    best = {"token": "lo", "logprob": -0.25, "bytes": [108, 111]}
    second = {"token": "A", "logprob": -2, "bytes": [65]}
    assert content[1] == best | {"top_logprobs": [best, second]}
    chunks = api.events(logprobs=True, top_logprobs=2)[:-1]
    found = filter(None, (chunk["choices"][0]["logprobs"] for chunk in chunks))
    assert [token for one in found for token in one["content"]] == content


def test_an_impossible_token_has_a_logprob_that_json_can_hold(api):
    (choice,) = api.chat(logprobs=True, top_logprobs=2, **formatted())["choices"]
    assert choice["logprobs"]["content"][0]["top_logprobs"][1]["logprob"] == -9999


@each_spelling
@pytest.mark.parametrize(
    ("asked", "rule"),
    [
        (formatted(), {"json": SCHEMA | CLOSED}),
        ({"response_format": {"type": "json_object"}}, {"json_object": True}),
        ({"response_format": {"type": "text"}}, None),
        ({"structured_outputs": {"choice": ["a", "b"]}}, {"choice": ["a", "b"]}),
        ({"structured_outputs": {"regex": "[ab]+"}}, {"regex": "[ab]+"}),
    ],
)
def test_a_form_reaches_either_release_in_its_own_spelling(api, models, name, asked, rule):
    api.chat(name, **asked)
    first = len(models[name].calls)
    api.events(model=name, **asked)

    (call,) = models[name].calls[first:]  # The spelling is remembered.
    assert (call.outcome, call.constraint) == ("stop", rule)
    assert (models[name].spelling in call.sampling) == bool(rule)
    assert (json.dumps(SCHEMA) in call.prompt) == (asked == formatted())


@each_spelling
@pytest.mark.parametrize("stream", [False, True])
def test_a_form_that_the_engine_refuses_is_the_requests_fault(api, name, stream):
    refused = api.try_chat(name, stream=stream, structured_outputs={"regex": "("})
    assert refusal(refused) == (400, "structured_outputs", "invalid_value")
    refused = api.try_chat(name, stream=stream, **formatted({"type": "string", "pattern": "("}))
    assert refusal(refused) == (400, "response_format", "invalid_value")


def test_an_answer_must_be_free_to_end(api):
    assert refusal(api.try_chat(ignore_eos=True, **formatted()))[:2] == (400, "ignore_eos")
    assert refusal(api.try_chat(min_tokens=3, max_tokens=2))[:2] == (400, "min_tokens")


def test_a_prompt_past_the_context_never_reaches_the_model(api, chat):
    def ask(size):
        return api.try_chat(messages=[{"role": "user", "content": "a" * size}], stream=size % 2 > 0)

    fits = 2047 - PROMPT_TOKENS + 2
    for size in (fits + 1, fits + 2, 8_000_000):
        assert refusal(ask(size)) == (400, "messages", "context_length_exceeded")
    assert chat.calls == []
    assert ask(fits).json()["choices"][0]["finish_reason"] == "length"


def calls_in(answer):
    (choice,) = answer["choices"]
    calls = choice["message"].get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    assert all(call.keys() == {"id", "type", "function"} for call in calls)
    found = [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
    return choice["message"]["content"], found, choice["finish_reason"]


@each_spelling
def test_a_named_tool_is_forced_and_its_arguments_stream(api, models, name):
    models[name].answer('{"city": ', '"Paris"}')
    asked = {"model": name, "tools": [TIME, WEATHER], "tool_choice": NAMED}

    assert calls_in(api.chat(**asked)) == (None, [("weather", PARIS)], "tool_calls")
    first, *more = [delta["tool_calls"][0] for delta in deltas(api.events(**asked))[:-1]]
    assert (first["index"], first["function"]) == (0, {"name": "weather", "arguments": ""})
    assert [one["function"]["arguments"] for one in more] == ['{"city": ', '"Paris"}']
    call = models[name].calls[-1]
    assert call.constraint == {"json": WEATHER["function"]["parameters"] | CLOSED}
    assert call.prompt.endswith(('"weather", "arguments":', '"weather", "parameters":'))
    assert calls_in(api.chat(**asked, max_tokens=1))[2] == "length"


@pytest.mark.parametrize(("name", "key"), [("chat", "arguments"), ("llama", "parameters")])
def test_required_tools_are_forced_as_a_list_of_calls(api, models, name, key):
    written = f'[{{"name": "weather", "{key}": {PARIS}}}, {{"name": "time", "{key}": {{}}}}]'
    models[name].answer(written[:9], written[9:])

    answer = api.chat(name, tools=[TIME, WEATHER], tool_choice="required")

    assert calls_in(answer) == (None, [("weather", PARIS), ("time", "{}")], "tool_calls")
    rule = jsonschema.Draft202012Validator(models[name].calls[-1].constraint["json"])
    assert rule.is_valid(json.loads(written))
    assert not any(map(rule.is_valid, ([], [{"name": "weather", key: {}}])))


@pytest.mark.parametrize("name", ["chat", "qwen"])
def test_a_call_that_the_model_chooses_is_taken_out_of_its_text(api, models, name):
    call = f'call>\n{{"name": "weather", "arguments": {PARIS}}}\n</tool_call>'
    models[name].answer("Let me see.", "<tool_", call, '\n<tool_call>{"name": "time"}</tool_call>')
    asked = {"model": name, "tools": [TIME, WEATHER]}

    both = [("weather", PARIS), ("time", "{}")]
    assert calls_in(api.chat(**asked)) == ("Let me see.", both, "tool_calls")
    assert calls_in(api.chat(**asked, parallel_tool_calls=False))[1] == both[:1]
    events = api.events(**asked)
    assert said(events) == "Let me see."
    assert [call["index"] for d in deltas(events) for call in d.get("tool_calls", [])] == [0, 1]
    assert "The weather in a city." in models[name].calls[0].prompt
    assert calls_in(api.chat(**asked, tool_choice="none"))[1:] == ([], "stop")
    assert "The weather in a city." not in models[name].calls[-1].prompt


def test_the_arguments_of_a_strict_tool_are_written_under_its_schema(api, models):
    llama = models["llama"]
    llama.answer('{"name": "weather", "parameters": {"town": 1}}')
    llama.answer(PARIS, when='[assistant]{"name": "weather", "parameters":')
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}

    assert calls_in(api.chat("llama", tools=[WEATHER]))[1] == [("weather", '{"town": 1}')]
    assert calls_in(api.chat("llama", tools=[strict])) == (None, [("weather", PARIS)], "tool_calls")
    assert llama.calls[-1].constraint == {"json": WEATHER["function"]["parameters"] | CLOSED}


def test_with_tools_and_a_form_the_model_may_use_either(api, chat):
    call = f'{{"name": "weather", "arguments": {PARIS}}}'
    for written, expected in ((call, None), ('{"ok": true}', '{"ok": true}')):
        chat.answer(written)
        assert calls_in(api.chat(tools=[WEATHER], **formatted()))[0] == expected
        jsonschema.validate(json.loads(written), chat.calls[-1].constraint["json"])


@pytest.mark.parametrize("name", ["chat", "llama", "qwen"])
@pytest.mark.parametrize("count", [1, 2])
def test_earlier_calls_and_their_results_reach_every_model(api, models, name, count):
    function = {"name": "weather", "arguments": PARIS, "parsed_arguments": None}
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n in range(count)]
    called = {"role": "assistant", "content": None, "tool_calls": calls, "annotations": []}
    results = [{"role": "tool", "tool_call_id": one["id"], "content": "Sunny"} for one in calls]

    api.chat(name, [*HELLO, called, *results], tools=[WEATHER])

    prompt = models[name].calls[0].prompt
    assert prompt.count(f": {PARIS}}}") == prompt.count("Sunny") == count


def test_a_completion_continues_each_prompt_as_it_stands(api, chat):
    answer = api.ok("/v1/completions", model="chat", prompt=["a", "bb"], n=2, echo=True)
    texts = [(choice["index"], choice["text"]) for choice in answer["choices"]]
    assert texts == list(enumerate(["aHello!", "aHello!", "bbHello!", "bbHello!"]))
    assert (answer["object"], answer["usage"]["prompt_tokens"]) == ("text_completion", 3)
    assert {call.sampling["max_tokens"] for call in chat.calls} == {16}

    (choice,) = api.ok("/v1/completions", model="chat", prompt="ab", logprobs=0)["choices"]
    assert choice["logprobs"] == {
        "tokens": ["Hel", "lo", "!"],
        "token_logprobs": [-0.25] * 3,
        "top_logprobs": [{"Hel": -0.25}, {"lo": -0.25}, {"!": -0.25}],
        "text_offset": [2, 5, 7],
    }
    chunks = [one["choices"][0] for one in api.events("/v1/completions", prompt="a")[:-1]]
    assert [(one["text"], one["finish_reason"]) for one in chunks] == [
        *(("Hel", None), ("lo", None), ("!", None), ("", "stop"))
    ]


def test_a_response_can_be_sent_back_as_input(api, chat):
    first = api.ok("/v1/responses", model="chat", input="Hi", store=False)
    assert (first["status"], first["usage"]["input_tokens"]) == ("completed", PROMPT_TOKENS)
    text = {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA, "strict": True}}
    given = {"input": [*HELLO, *first["output"], *HELLO], "instructions": "Be brief.", "text": text}

    second = api.ok("/v1/responses", model="chat", **given, max_output_tokens=1)

    assert (second["status"], second["text"]) == ("incomplete", text)
    assert second["incomplete_details"] == {"reason": "max_output_tokens"}
    assert chat.calls[-1].constraint == {"json": SCHEMA | CLOSED}
    assert chat.calls[-1].prompt.startswith("<|im_start|>system\nBe brief.")
    assert "assistant\nHello!<|im_end|>" in chat.calls[-1].prompt


def test_a_streamed_response_has_its_events_in_order(api):
    events = api.events("/v1/responses", input="Hi")
    assert [event["type"].removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *["output_text.delta"] * 3,
        *("output_text.done", "content_part.done", "output_item.done", "completed"),
    ]
    assert [event["sequence_number"] for event in events] == list(range(11))
    assert events[-1]["response"]["output"][0]["content"][0]["text"] == "Hello!"


def test_a_failure_has_a_status_before_the_first_token_and_is_an_event_after_it(api, chat):
    chat.answer(nv.Fail())
    assert refusal(api.try_chat(stream=True)) == (500, None, "server_error")
    chat.answer("Hel", nv.Fail())
    assert refusal(api.try_chat())[0] == 500
    events = api.events()
    assert (said(events), events[-1]["error"]["type"]) == ("Hel", "server_error")
    *_, error, failed = api.events("/v1/responses", input="Hi")
    assert "EngineCore" in error["error"]["message"]
    assert failed["response"]["status"] == "failed"


def outcomes(model):
    return sorted(call.outcome for call in model.calls)


def test_a_choice_that_fails_stops_the_others(api, chat):
    chat.answer("a", endless=True, pace=0.05)
    chat.answer("b", nv.Fail(), once=True)
    assert "error" in api.events(n=2)[-1]
    wait_for(lambda: outcomes(chat) == ["cancelled", "error"], 20)


@pytest.mark.parametrize("n", [1, 2])
def test_a_client_that_leaves_stops_its_generation(api, chat, n):
    chat.answer("a", endless=True, pace=0.05)
    left = api.metric("requests_total", status="499")
    with api.open(n=n), closing(HTTPConnection("127.0.0.1", api.port, timeout=60)) as unstreamed:
        body = {"model": "chat", "messages": HELLO, "n": n}
        unstreamed.request("POST", "/v1/chat/completions", json.dumps(body))
        wait_for(lambda: outcomes(chat) == ["running"] * 2 * n)

    wait_for(lambda: outcomes(chat) == ["cancelled"] * 2 * n, 20)
    assert api.metric("requests_total", status="499") == left + 2


def test_a_full_model_says_when_to_come_back_and_the_others_still_answer(api, models):
    models["qwen"].answer("a", endless=True, pace=0.05)
    write_settings(api.folder, {"aliases": ALIASES, "maxRequests": 2})
    try:
        with api.open(model="qwen"):
            wait_for(lambda: not api.try_chat("qwen", n=2, max_tokens=1).ok, 20)
            with api.open(model="qwen"):
                assert refusal(full := api.try_chat("qwen")) == (429, None, "overloaded")
                assert 1 <= int(full.headers["Retry-After"]) <= 60
                assert api.try_chat("chat").ok
        wait_for(lambda: api.try_chat("qwen", n=3, max_tokens=1).ok, 20)  # Alone, it may be larger.
    finally:
        write_settings(api.folder, {"aliases": ALIASES})
        time.sleep(RECHECK_SECONDS)


def test_use_is_counted_by_key_and_nothing_secret_is_logged(stack, api, chat):
    own = Api(api.url, "sk-hush")
    own.session.headers["X-Tritonup-Key"] = "billing"
    hush = [{"role": "user", "content": "hush"}]
    own.chat("gpt-4o-mini", hush)
    own.events(messages=hush)
    own.try_chat("hush", hush)
    chat.answer(nv.Fail("hush"))
    own.try_chat("chat", hush)
    own.send("GET", "/v1/models", headers={"Authorization": "Bearer sk-hush\0"})

    key = {"key": "billing", "model": "chat"}
    assert api.metric("requests_total", **key, route="/v1/chat/completions", status="200") == 2
    assert api.metric("requests_total", **key) == 3
    assert api.metric("tokens_total", **key, kind="prompt") == 2 * (PROMPT_TOKENS + 2)
    assert api.metric("tokens_total", **key, kind="completion") == 8
    assert "hush" not in api.log + api.send("GET", "/metrics").text


def test_a_changed_model_is_noticed_and_the_backends_limit_still_holds(stack, api, chat):
    version = stack.repository / "chat/1"
    before = (version / "model.json").read_text()

    def prompt():
        api.chat()
        return chat.calls[-1].prompt

    try:
        (version / "model.json").write_text(before.replace("2048", "4096"))
        (version / "chat_template.jinja").write_text("new {{ messages[0].content }}")
        wait_for(lambda: prompt() == "new Hi")
        refused = api.post("/v1/completions", model="chat", prompt="a" * 3000)
        assert refusal(refused) == (400, "prompt", "context_length_exceeded")
        (version / "model.json").write_text("broken")
        time.sleep(RECHECK_SECONDS)
        assert prompt() == "new Hi"
    finally:
        (version / "model.json").write_text(before)
        (version / "chat_template.jinja").unlink()
        wait_for(lambda: prompt() == PROMPT)


def test_a_new_front_takes_over_the_port_and_no_request_is_dropped(stack, chat, tmp_path):
    chat.answer("be", nv.Stall(), "gun", when="long")
    where, done = (stack.served.grpc_url, stack.repository), threading.Event()

    def ask(url, keeps_alive):
        own, statuses = Api(url), []
        own.session.headers["Connection"] = "keep-alive" if keeps_alive else "close"
        while not done.is_set():
            statuses.append(own.send("GET", "/v1/models/chat").status_code)
        own.session.close()
        return set(statuses)

    with ExitStack() as fronts, ThreadPoolExecutor() as pool:
        fronts.callback(done.set)
        old = fronts.enter_context(front(tmp_path / "old", *where))
        stream = old.open(messages=[{"role": "user", "content": "long"}])
        new = fronts.enter_context(front(tmp_path / "new", *where, port=old.port))
        asking = [pool.submit(ask, old.url, number % 2) for number in range(6)]
        try:
            wait_for(lambda: outcomes(chat) == ["stalled"] and old.metric("requests_total") > 10)
            old.process.terminate()
            wait_for(lambda: "Finishing" in old.log)
            assert new.send("GET", "/health").json()["pid"] == new.process.pid
            assert new.try_chat().ok
        finally:
            done.set()
        assert [one.result() for one in asking] == [{200}] * 6
        chat.resume()
        events = read_events(stream)
        assert (said(events), events[-1]) == ("begun", "[DONE]")
        old.session.close()
        assert old.process.wait(30) == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("version", ["3.10", "3.13"])
def test_it_runs_on_a_servers_python_with_only_its_requirements(stack, chat, tmp_path, version):
    others = Path.home().glob(f".pyenv/versions/{version}.*/bin/python")
    if not (found := next(others, shutil.which(f"python{version}"))):
        pytest.skip(f"Python {version} is not installed")
    python = clients.environment(shipping.REQUIREMENTS, found)
    with front(tmp_path, stack.served.grpc_url, stack.repository, python=python) as own:
        assert said(own.events(n=2, tools=[WEATHER], **formatted())) == "Hello!"
        assert own.events("/v1/responses", input="Hi")[-1]["type"] == "response.completed"
        assert refusal(own.try_chat(max_token=1))[:2] == (400, "max_token")


def test_the_adapter_streams_finds_the_spelling_and_stops_the_model(stack, models):
    with Adapter({"httpUrl": stack.served.http_url}, stack.repository) as adapter:
        own = Api(adapter.base_url.removesuffix("/v1"), adapter.api_key)
        asked = {"model": "llama", "logprobs": True, **formatted()}
        ours, theirs = own.chat(**asked), stack.api.chat(**asked)
        assert (ours["choices"], ours["usage"]) == (theirs["choices"], theirs["usage"])
        refused = own.try_chat(structured_outputs={"regex": "("})
        assert refusal(refused)[:2] == (400, "structured_outputs")
        models["qwen"].answer("a", endless=True, pace=0.05)
        own.open(model="qwen").close()
        wait_for(lambda: outcomes(models["qwen"]) == ["cancelled"], 20)
