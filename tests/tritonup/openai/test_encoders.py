"""Embeddings, reranking, transcriptions and the list of models, through the real Triton."""

import base64
import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

from tests.support.nvidia_vllm import write_tokenizer
from tests.support.triton import serve, wait_for, write_scale_model
from tests.tritonup.openai.support import Api, front, message, refusal, write_settings
from tritonup.add.config import Tensor, write_config
from tritonup.backends.served.engine.settings import TASKS
from tritonup.openai.adapter import Adapter
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = pytest.mark.integration
SETTINGS = {"aliases": {"text-embedding-3-small": "embed", "lost": "gone"}, "maxAudioBytes": 2**21}


def write_own_model(repository, name, task, batch, engine_files=False):
    """With `engine_files`, the front finds what a model of the engine would have."""
    (version := repository / name / "1").mkdir(parents=True)
    inputs = [Tensor(tensor, kind, [1]) for tensor, kind in TASKS[task].inputs.items()]
    outputs = [Tensor(tensor, kind, [-1]) for tensor, kind in TASKS[task].outputs.items()]
    script = "serve.py" if engine_files else "model.py"
    more = [f'default_model_filename: "{script}"']
    config = write_config("python", inputs, outputs, max_batch_size=batch, more=more)
    (version.parent / "config.pbtxt").write_bytes(config)
    shutil.copyfile(Path(__file__).with_name("own_model.py"), version / script)
    if engine_files:
        (version / "model.json").write_text(json.dumps({"task": task, "model": "weights"}))
        logits = {"sbert_ce_default_activation_function": "torch.nn.Identity"}
        config = json.dumps({"max_position_embeddings": 40} | logits)
        (write_tokenizer(version / "weights", adds_bos=True) / "config.json").write_text(config)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_own_model(folder, "embed", "embedding", 4, engine_files=True)
    write_own_model(folder, "own", "embedding", 0)
    write_own_model(folder, "rank", "reranking", 2, engine_files=True)
    write_own_model(folder, "hear", "speech-to-text", 2)
    write_scale_model(folder)
    return folder


@pytest.fixture(scope="module")
def served(repository):
    with serve(repository) as running:
        yield running


@pytest.fixture(scope="module")
def api(served, tmp_path_factory):
    live = served.log.with_name("live")
    with front(tmp_path_factory.mktemp("front"), served.grpc_url, live, **SETTINGS) as running:
        yield running


def vectors(api, model="embed", **body):
    answer = api.ok("/v1/embeddings", model=model, **body)
    assert [item["index"] for item in answer["data"]] == list(range(len(answer["data"])))
    return [item["embedding"] for item in answer["data"]]


@pytest.mark.parametrize("model", ["embed", "own"])
def test_more_texts_than_a_batch_come_back_in_order(api, model):
    texts = ["x" * size for size in range(1, 39)]
    assert vectors(api, model, input=texts) == [[size, 120, 0, 0] for size in range(1, 39)]


def test_an_alias_answers_under_its_own_name_with_the_tokenizers_count(api):
    answer = api.ok("/v1/embeddings", model="text-embedding-3-small", input="é!")
    assert answer == {
        "object": "list",
        "model": "text-embedding-3-small",
        "data": [{"object": "embedding", "index": 0, "embedding": [3, 0xC3, 0, 0]}],
        "usage": {"prompt_tokens": 4, "total_tokens": 4},
    }


def test_base64_is_float32_and_dimensions_are_scaled_to_one(api):
    (packed,) = vectors(api, input="\x04bc", encoding_format="base64", dimensions=2)
    assert np.frombuffer(base64.b64decode(packed), "<f4") == pytest.approx([0.6, 0.8])
    wide = api.post("/v1/embeddings", model="embed", input="a", dimensions=5)
    assert refusal(wide) == (400, "dimensions", "invalid_value")


def test_a_prompts_name_reaches_the_model(api):
    assert vectors(api, input="a", prompt_name="query")[0][3] == 1


@pytest.mark.parametrize("size", [40, 4_000_000])
def test_a_text_past_the_models_limit_is_refused_unless_it_may_be_cut(api, size):
    body = {"model": "embed", "input": ["a" * 39, "a" * size]}
    refused = api.post("/v1/embeddings", **body)
    assert refusal(refused) == (400, "input", "context_length_exceeded")
    assert "`input[1]`" in message(refused)
    assert api.ok("/v1/embeddings", **body, truncate=True)["usage"]["total_tokens"] == 80


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("INVALID_ARG", (400, "input", "invalid_value")),
        ("INTERNAL", (500, None, "server_error")),
        ("nan", (500, None, "server_error")),
    ],
)
def test_a_models_failure_keeps_its_blame(api, text, expected):
    assert refusal(api.post("/v1/embeddings", model="embed", input=[*"abcde", text])) == expected


@pytest.mark.parametrize("more", [0, 60])
def test_a_client_that_leaves_keeps_its_place_and_cancels_no_batch(api, tmp_path, more):
    """A cancellation that meets the answer crashes Triton 2.51."""
    body = {"model": "embed", "input": [f"stall {tmp_path}", *"a" * more], "truncate": True}
    leaving = HTTPConnection("127.0.0.1", api.port, timeout=120)
    try:
        leaving.request("POST", "/v1/embeddings", json.dumps(body))
        wait_for((tmp_path / "begun").exists)
        leaving.close()
        time.sleep(0.5)  # Nothing shows that the front has noticed.
        assert api.metric("requests_in_flight") == 1
    finally:
        (tmp_path / "go").touch()

    wait_for(lambda: api.metric("requests_in_flight") == 0)
    assert (tmp_path / "finished").exists()


@pytest.mark.exhaustive
def test_triton_outlives_thousands_of_requests_of_which_one_batch_fails(api):
    def statuses(texts):
        own = Api(api.url)
        body = {"model": "embed", "input": texts}
        return {own.post("/v1/embeddings", **body).status_code for _ in range(5000)}

    with ThreadPoolExecutor(2) as pool:
        seen = pool.map(statuses, (["INTERNAL", *"a" * 26], [*"abcde", "INTERNAL"]))
        assert list(seen) == [{500}, {500}]


@pytest.mark.parametrize("path", ["/rerank", "/v1/rerank", "/v2/rerank"])
def test_logits_become_scores_from_0_to_1_with_the_best_first(api, path):
    documents = ["-900 a", {"text": "0 b", "id": 7}, "900 c", "2 d", "-1 e"]
    answer = api.ok(path, model="rank", query="q", documents=documents, return_documents=True)
    results = answer["results"]
    assert [one["index"] for one in results] == [2, 3, 1, 4, 0]
    scores = [one["relevance_score"] for one in results]
    assert scores == pytest.approx([1, 0.8808, 0.5, 0.2689, 0], abs=1e-4)
    assert [one["document"] for one in results[1:3]] == [{"text": "2 d"}, documents[1]]
    assert answer["usage"]["total_tokens"] == 21 + 5 * 2


def test_a_ranking_can_be_of_a_field_or_of_each_documents_start(api):
    body = {"model": "rank", "query": "q", "top_n": 1}
    titled = [{"title": "1", "text": "9"}, {"title": "2", "text": "0"}]
    (best,) = api.ok("/v1/rerank", **body, documents=titled, rank_fields=["title"])["results"]
    assert best.keys() == {"index", "relevance_score"}
    assert best["index"] == 1
    cut = api.ok("/v2/rerank", **body, documents=["19", "2"], max_tokens_per_doc=1)
    assert cut["results"][0]["index"] == 1


def transcribe(api, content, **fields):
    files = {"file": ("a.wav", content)}
    return api.send(
        "POST", "/v1/audio/transcriptions", files=files, data={"model": "hear"} | fields
    )


def test_a_recording_reaches_the_model_whole_and_its_text_comes_in_either_form(api):
    sound = np.random.default_rng(0).bytes(2**21 - 4) + b"\r\n--"
    assert transcribe(api, sound, language="fr").json() == {"text": f"{2**21} bytes in fr é"}
    assert transcribe(api, b"abc", response_format="text").text == "3 bytes in any é\n"
    assert refusal(transcribe(api, sound + b"!")) == (413, "file", "request_too_large")
    assert refusal(transcribe(api, b"INVALID_ARG")) == (400, "file", "invalid_value")


def test_the_list_has_the_models_that_fit_a_route_and_their_aliases(api):
    listed = api.send("GET", "/v1/models").json()
    names = [one["id"] for one in listed["data"]]
    assert names == ["embed", "hear", "own", "rank", "text-embedding-3-small"]
    assert api.send("GET", f"/v1/models/{names[-1]}").json() == listed["data"][-1]
    assert listed["data"][0].keys() == {"id", "object", "created", "owned_by"}
    assert refusal(api.send("GET", "/v1/models/scale")) == (404, "model", "model_not_found")


@pytest.mark.parametrize(
    ("model", "status", "words"),
    [
        ("embedd", 404, "Did you mean `embed`?"),
        ("ada", 404, "modelAliases"),
        ("lost", 404, "alias of `gone`"),
        ("embed/../embed", 404, "does not exist"),
        ("a\0b", 404, "does not exist"),
        ("rank", 400, "is a reranker"),
        ("scale", 400, "takes `text` and gives `embedding`"),
    ],
)
def test_a_wrong_model_is_explained(api, model, status, words):
    response = api.post("/v1/embeddings", model=model, input="a")
    assert refusal(response)[:2] == (status, "model")
    assert words in message(response)


def test_new_settings_are_noticed_and_broken_ones_change_nothing(api):
    def answers():
        return api.post("/v1/embeddings", model="new", input="a").ok

    write_settings(api.folder, SETTINGS | {"aliases": SETTINGS["aliases"] | {"new": "own"}})
    wait_for(answers)
    write_settings(api.folder, {"aliases": []})
    wait_for(lambda: answers() and "Correct `aliases`" in api.log)
    assert answers()
    write_settings(api.folder, SETTINGS)
    wait_for(lambda: not answers())


@pytest.mark.exhaustive
def test_an_update_of_a_model_is_noticed_and_no_caller_gets_anothers_answer(
    api, served, repository
):
    done, launch = threading.Event(), Launch(urlsplit(served.http_url).port, {}, 600)

    def ask(size):
        own, counts = Api(api.url), set()
        while not done.is_set():
            answer = own.ok("/v1/embeddings", model="embed", input="a" * size)
            assert answer["data"][0]["embedding"][0] == size
            counts.add(answer["usage"]["total_tokens"] - size)
            time.sleep(0.005)
        return counts

    def deploy(old, new, *, adds_bos):
        version = (repository / "embed" / old).rename(repository / "embed" / new)
        plain = write_tokenizer(repository.with_name("spare"), adds_bos=adds_bos)
        shutil.copy(plain / "tokenizer.json", version / "weights")
        server = LocalServer(served.log.parent.name)
        server.deploy(build_release(repository, ()), launch, silent, previous=launch)
        body = {"model": "embed", "input": "a"}
        wait_for(lambda: api.ok("/v1/embeddings", **body)["usage"]["total_tokens"] == 1 + adds_bos)

    with ThreadPoolExecutor(4) as pool:
        asking = [pool.submit(ask, size) for size in range(1, 5)]
        try:
            deploy("1", "2", adds_bos=False)
            deploy("2", "1", adds_bos=True)
        finally:
            done.set()
    assert [one.result() for one in asking] == [{0, 1}] * 4


def test_the_adapter_gives_the_same_answers_and_only_to_its_key(api, served, repository):
    with Adapter({"httpUrl": served.http_url}, repository, aliases={"ada": "embed"}) as adapter:
        url = adapter.base_url.removesuffix("/v1")
        own = Api(url, adapter.api_key)
        assert vectors(own, "ada", input=[*"abcdé"]) == vectors(api, input=[*"abcdé"])
        assert transcribe(own, b"a\0", language="de").json() == {"text": "2 bytes in de é"}
        refused = own.post("/v1/embeddings", model="ada", input="INVALID_ARG")
        assert refusal(refused)[:2] == (400, "input")
        assert refusal(Api(url, "other").send("GET", "/v1/models"))[0] == 401
