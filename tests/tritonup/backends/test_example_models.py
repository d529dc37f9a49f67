"""The example models and clients, and the portable vllm backend, in one real Triton."""

import json
import queue
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from tritonclient.grpc import InferenceServerClient

from tests.rig.rig import unavailable
from tests.support.environment import CHECKOUT
from tests.support.triton import serve, wait_for
from tests.tritonup.backends.support import calls, watching
from tests.tritonup.backends.support.calls import generate, infer, stream, strings, together
from tests.tritonup.backends.support.environment import python_for, reload_model, run_script
from tritonup.bench.inputs import choose_workload
from tritonup.bench.sweep import measure_level
from tritonup.client import connect

pytestmark = pytest.mark.integration

EXAMPLES = ["linear_regression_model", "sentiment", "smollm"]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
FRANCE = "The capital of France is"
GREEDY = {"temperature": 0, "ignore_eos": True}
# Prompts and token counts. Long ones are read in parts and outgrow their first place in the cache.
TINY_CASES = [("a", 150), ("one two " * 60, 30), ("tick tock " * 90, 9), (FRANCE, 3), ("b c", 40)]
ASKED = {
    "exact": [(FRANCE, 12), ("Count: " + "one two three " * 40, 8), ("Hi", 4)],
    "stretched": TINY_CASES,
    "windowed": TINY_CASES,
    "gpt2": TINY_CASES,
    "sentiment": [
        "good",
        "bad",
        "",
        "It was fine, I suppose, though not what we had hoped for.",
        "Très BIEN! 素晴らしい 🙂",
        "A long and winding film, neither good nor bad. " * 80,
        "so so",
        "It is a chair.",
    ],
}
# In float32, where neither batching nor the kernel changes which token is likeliest.
ENGINES = {
    "exact": {"model": SMOLLM, "dtype": "float32", "max_model_len": 256},
    "stretched": {"model": "weights", "tokenizer": SMOLLM},
    "windowed": {"model": "weights", "tokenizer": SMOLLM, "max_num_batched_tokens": 64},
    # Too small a cache for all at once, so sequences are set aside and read again.
    "gpt2": {"model": "weights", "tokenizer": SMOLLM, "kv_cache_memory_bytes": 300_000},
}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples") / "models"
    shutil.copytree(CHECKOUT / "model_repository", folder)
    return folder


@pytest.fixture(scope="module")
def expected(repository):
    python = python_for(repository, EXAMPLES)
    return run_script(python, "references.py", repository, given=ASKED)


@pytest.fixture(scope="module")
def served(repository, expected):
    with (repository / "smollm/config.pbtxt").open("a") as file:
        file.write('parameters { key: "REPORT_CUSTOM_METRICS" value { string_value: "true" } }')
    for name, engine in ENGINES.items():
        (repository / name / "1").mkdir(parents=True, exist_ok=True)
        (repository / name / "1/model.json").write_text(json.dumps(engine))
        config = (repository / "smollm/config.pbtxt").read_text()
        (repository / name / "config.pbtxt").write_text(config.replace("smollm", name))
    with serve(repository, [*EXAMPLES, *ENGINES, "word_count"]) as server:
        yield server


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("script", "url", "streams"),
    [
        ("http_requests.py", "http_url", True),
        ("tritonclient_http.py", "http_url", False),
        ("tritonclient_grpc.py", "grpc_url", True),
    ],
)
def test_the_example_clients_print_real_answers(served, script, url, streams):
    printed = run(sys.executable, CHECKOUT / "examples" / script, getattr(served, url))
    assert "4 -> 9.0" in printed
    assert "negative 0.00, positive 1.00" in printed
    assert ("streamed: Paris" in printed) == streams


@pytest.mark.exhaustive
def test_the_training_script_fits_the_line_and_saves_no_local_path(served, tmp_path):
    script = CHECKOUT / "examples/train_linear_regression.py"
    printed = run(served.python, script, tmp_path / "model.pt")
    fitted = re.search(r"y = (\S+) \+ (\S+)x", printed).groups()
    assert [float(number) for number in fitted] == pytest.approx([1, 2], abs=0.02)
    assert b"site-packages" not in (tmp_path / "model.pt").read_bytes()


def classify(served, *texts):
    return infer(served, "sentiment", {"text": strings([[text] for text in texts])})


def passes(served):
    return calls.get(served, "sentiment/stats")["model_stats"][0]["execution_count"]


def test_sentiment_agrees_with_transformers_on_a_request_of_mixed_lengths(served, expected):
    probs = classify(served, *ASKED["sentiment"])["probs"]
    np.testing.assert_allclose(probs, expected["sentiment"], atol=0.02)  # For bfloat16.


def test_clients_texts_of_all_lengths_share_a_pass_and_a_bad_one_fails_alone(served):
    texts = [ASKED["sentiment"][index] for index in (0, 2, 3, 5, 6, 7)]
    alone = {text: classify(served, text)["probs"][0] for text in texts}

    def shared():
        before = passes(served)
        with ThreadPoolExecutor(2) as pool:  # A slow request for each instance: the others gather.
            for _ in range(2):
                pool.submit(classify, served, ASKED["sentiment"][5])
            bad, *good = together(lambda text: classify(served, text), [b"\xff", *texts])
        assert "not UTF-8" in bad
        for text, answer in zip(texts, good, strict=True):
            assert answer["probs"][0] == pytest.approx(alone[text], abs=0.005)  # For bfloat16.
        return passes(served) - before <= 2 + 3

    assert any(shared() for _ in range(10))


@pytest.mark.parametrize(("text", "count"), [("one\ttwo  très\n", 3), ("", 0)])
def test_the_ensemble_counts_words(served, text, count):
    assert infer(served, "word_count", {"text": strings([text])}) == {"count": [count]}


@pytest.mark.parametrize("model", ENGINES)
def test_batched_generation_equals_transformers_one_by_one(served, expected, model):
    def ask(case):
        counts = {"return_num_input_tokens": True, "return_num_output_tokens": True}
        answer = generate(served, model, case[0], max_tokens=case[1], **GREEDY, **counts)
        return {key: answer.get(key, answer) for key in expected[model][0]}

    assert together(ask, ASKED[model]) == expected[model]


def test_every_kind_of_product_and_a_reused_prefix_give_transformers_logits(served):
    found = run_script(served.python, "llama_passes.py")
    assert len(found) > 25
    for case, figures in found.items():
        allowed = {"float16": 0.03, "bfloat16": 0.25}.get(case.split()[-1], 0.0001)
        assert figures["apart"] < allowed, case
        assert figures["read"] < 0.6, case


def test_the_default_precision_stays_close_to_float32_over_a_long_continuation(served):
    # Both are steered to the same tokens, and logprobs come from before the steering.
    parameters = json.dumps({"allowed_token_ids": [260], "max_tokens": 12, "logprobs": 0})

    def logprobs(model):
        given = {"sampling_parameters": parameters, "return_logprobs": True}
        steps = json.loads(generate(served, model, ASKED["exact"][1][0], **given)["logprobs"])
        return [step["260"]["logprob"] for step in steps]

    assert logprobs("smollm") == pytest.approx(logprobs("exact"), abs=0.5)


def test_the_prompt_is_echoed_and_sixteen_tokens_made_by_default(served):
    body = {"text_input": FRANCE, "temperature": 0, "return_num_output_tokens": True}
    answer = requests.post(f"{served.http_url}/v2/models/smollm/generate", json=body, timeout=300)
    assert answer.json()["text_output"].startswith(f"{FRANCE} Paris")
    assert answer.json()["num_output_tokens"] == 16


def test_a_chat_turn_ends_by_itself_without_its_end_token(served):
    prompt = "<|im_start|>user\nHello!<|im_end|>\n<|im_start|>assistant\nHello! How can I help"
    given = {"temperature": 0, "max_tokens": 200, "return_finish_reason": True}
    answer = generate(served, "smollm", prompt, **given)
    assert answer["finish_reason"] == "stop"
    assert "<|im_end|>" not in answer["text_output"]


def test_a_stream_sends_whole_characters_and_counts_each_token(served):
    given = GREEDY | {"max_tokens": 12, "return_num_output_tokens": True}
    prompt = "語🙂語🙂語🙂語🙂語🙂"
    events = list(stream(served, "exact", prompt, return_finish_reason=True, **given))
    pieces = [event["text_output"] for event in events]

    assert "".join(pieces) == generate(served, "exact", prompt, **given)["text_output"]
    assert "".join(pieces).startswith("語🙂")
    assert "" in pieces  # Some token was only a part of a character.
    assert [event["num_output_tokens"] for event in events] == [1] * 12
    assert [event["finish_reason"] for event in events] == ["None"] * 11 + ["length"]


def test_a_stop_string_that_spans_tokens_is_never_streamed(served):
    parameters = json.dumps({"temperature": 0, "stop": ["never", "ris."]})
    events = stream(served, "exact", FRANCE, sampling_parameters=parameters)
    assert "".join(event["text_output"] for event in events) == " Pa"


def test_a_seed_gives_the_same_text_alone_or_in_a_batch_in_either_form(served):
    def ask(seed):
        return generate(served, "exact", "Once", parameters={"seed": seed, "top_p": 0.9})

    as_input = json.dumps({"seed": "1", "top_p": "0.9"})
    alone = generate(served, "exact", "Once", sampling_parameters=as_input)
    first, second, again = together(ask, [1, 2, 1])
    assert alone == first == again != second


def test_several_choices_come_with_their_logprobs(served):
    wanted = {"return_logprobs": True, "return_cumulative_logprob": True}
    answer = generate(served, "exact", FRANCE, n=2, seed=5, max_tokens=4, logprobs=1, **wanted)

    assert len(set(answer["text_output"])) == 2
    for index, text in enumerate(answer["text_output"]):
        chosen = [next(iter(step.values())) for step in json.loads(answer["logprobs"][index])]
        assert "".join(token["decoded_token"] for token in chosen) == text
        total = sum(token["logprob"] for token in chosen)
        assert answer["cumulative_logprob"][index] == pytest.approx(total, rel=1e-4)


def test_bench_counts_a_language_models_tokens_and_times_the_first(served, tmp_path):
    (file := tmp_path / "prompts.txt").write_text("one\ntwo three\n")
    outputs = {"httpUrl": served.http_url}
    with connect(outputs) as client:
        workload = choose_workload(client, "windowed", folder=tmp_path, file=file, max_tokens=9)
    level = measure_level(outputs, workload, 4, 0.2)
    assert level.load.tokens_per_second == pytest.approx(9 * level.load.requests_per_second)
    assert 0 < level.load.first_token.p50 < level.load.latency.p50
    assert 1 <= level.mean_batch_size <= 4


def test_an_answer_ends_at_max_model_len(served):
    wanted = {"return_num_output_tokens": True, "return_finish_reason": True}
    answer = generate(served, "exact", " a" * 253, max_tokens=99, **GREEDY, **wanted)
    assert (answer["num_output_tokens"], answer["finish_reason"]) == (3, "length")


def test_bad_requests_fail_alone_with_the_reason(served, expected):
    cases = [
        (FRANCE, GREEDY | {"max_tokens": 12}),
        (" a" * 256, {}),
        ("", {}),
        (FRANCE, {"temperature": -1}),
        (FRANCE, {"sampling_parameters": "{"}),
        (FRANCE, {"sampling_parameters": '{"allowed_token_ids": [2], "min_tokens": 1}'}),
    ]
    good, *bad = together(lambda case: generate(served, "exact", case[0], **case[1]), cases)

    assert good["text_output"] == expected["exact"][0]["text_output"]
    reasons = ["max_model_len", "is empty", "temperature must be", "not JSON", "no token to choose"]
    for reason, answer in zip(reasons, bad, strict=True):
        assert reason in answer["error"]


def metrics(served):
    return requests.get(f"{served.metrics_url.removesuffix('/metrics')}/metrics", timeout=60).text


@pytest.mark.skipif(bool(unavailable()), reason="Prometheus comes from the rig's Debian")
def test_a_returned_error_shows_in_status_and_in_the_alert_rule(served, tmp_path):
    failing = {"smollm", "sentiment", "word_count", "word_splitter"}
    with watching.error_alert(served, tmp_path) as alerting:
        with watching.status(served, *failing, "exact") as traffic:
            assert "error" in generate(served, "smollm", FRANCE, temperature=-1)
            assert "not UTF-8" in classify(served, b"\xff")
            assert "not UTF-8" in infer(served, "word_count", {"text": strings([b"\xff"])})
            assert generate(served, "exact", FRANCE, max_tokens=1, **GREEDY)["text_output"]
        wait_for(lambda: alerting().keys() == failing, 30)
    for name in failing:
        assert traffic[name].failures_per_second == traffic[name].requests_per_second > 0
    sound = traffic["exact"]
    assert (sound.requests_per_second > 0, sound.failures_per_second) == (True, 0)


def engines(served):
    return set(re.findall(r'engine="(\w+)"', metrics(served)))


def generated(served, model="smollm"):
    pattern = rf'generation_tokens_total\{{.*model="{model}".*\}} (\S+)'
    return float(re.search(pattern, metrics(served))[1])


@pytest.mark.parametrize("streaming", [True, False])
def test_a_short_request_overtakes_a_long_one_which_stops_when_cancelled(served, streaming):
    before, responses = generated(served), queue.SimpleQueue()
    inputs = {
        "text_input": strings(["Once upon a time"]),
        "sampling_parameters": strings([json.dumps(GREEDY | {"max_tokens": 2000})]),
        "stream": np.array([streaming]),
    }
    with InferenceServerClient(served.grpc_url) as client:
        client.start_stream(lambda result, error: responses.put(error or result))
        client.async_stream_infer("smollm", calls.tensors(inputs))
        wait_for(lambda: generated(served) > before)

        assert generate(served, "smollm", FRANCE, max_tokens=1, **GREEDY)["text_output"] == " Paris"
        assert responses.empty() != streaming
        client.stop_stream(cancel_requests=True)

    def only_mine_are_counted():
        start = generated(served)
        generate(served, "smollm", FRANCE, max_tokens=4, **GREEDY)
        time.sleep(0.1)
        return generated(served) == start + 4

    wait_for(only_mine_are_counted)
    assert generated(served) - before < 2000


def test_a_request_whose_client_leaves_while_it_waits_makes_no_token(served):
    def waiting(tokens):
        given = GREEDY | {"max_tokens": tokens, "return_num_output_tokens": True}
        return stream(served, "gpt2", "a", **given)

    inputs = calls.tensors({"text_input": strings(["a"])})
    # These fill the cache. The round counts if they outlast a few of the engine's empty responses.
    for ahead in (8, 16, 32, 64):
        before = generated(served, "gpt2")
        with ThreadPoolExecutor(1) as pool, InferenceServerClient(served.grpc_url) as client:
            crowd = pool.submit(generate, served, "gpt2", "a", n=ahead, max_tokens=250, **GREEDY)
            wait_for(lambda before=before: generated(served, "gpt2") > before)
            client.start_stream(lambda result, error: None)
            client.async_stream_infer("gpt2", inputs)
            leaver = waiting(100)
            first = next(leaver)
            leaver.close()
            client.stop_stream(cancel_requests=True)
            counts = [event["num_output_tokens"] for event in waiting(2)]
        assert "error" not in crowd.result()
        if counts[0] == 0:
            break
        list(waiting(101))  # Whatever is left of this round ends before this does.
    assert (first["text_output"], first["num_output_tokens"]) == ("", 0)
    assert (counts[0], counts[-2:]) == (0, [1, 1])
    assert generated(served, "gpt2") - before == ahead * 250 + 2


@pytest.mark.exhaustive
def test_a_reload_under_load_loses_no_request(served):
    answers, enough = [], threading.Event()

    first = engines(served)

    def keep_asking():
        while not enough.is_set():
            answers.append(generate(served, "windowed", "a", max_tokens=50, **GREEDY))
            time.sleep(0.01)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            reload_model(served, "windowed")
            # Past the old engine's end, which takes its token counters with it.
            wait_for(lambda: len(engines(served)) == len(first) and engines(served) != first)
            so_far = len(answers)
            wait_for(lambda: len(answers) > so_far + 4)
        finally:
            enough.set()
    assert [client.exception() for client in clients] == [None, None]

    assert len({answer["text_output"] for answer in answers}) == 1
