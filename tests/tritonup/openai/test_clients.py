"""Other people's clients, on real models."""

import base64
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from tests.rig import downloads
from tests.support import gguf_writer
from tests.support.environment import CHECKOUT
from tests.support.triton import serve
from tests.tritonup.backends.engine.support import SPEECH, write_model
from tests.tritonup.openai import clients
from tests.tritonup.openai.support import front

pytestmark = pytest.mark.integration
EXAMPLES = CHECKOUT / "model_repository"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ALIASES = {"gpt-4o-mini": "smollm", "text-embedding-3-small": "embed", "whisper-1": "hear"}


@contextmanager
def fronted(repository, folder):
    settings = shutil.copytree(EXAMPLES / "smollm", repository / "smollm") / "1/model.json"
    # So that it gives the same answers on every processor.
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"dtype": "float32"}))
    # The list of the examples together, so that their environment serves here too.
    needs = f"torch>=2.1\n{(EXAMPLES / 'sentiment/requirements.txt').read_text()}"
    embed = write_model(repository, "embed", "embedding", MINILM)
    (embed / "requirements.txt").write_text(needs)
    with (
        serve(repository) as served,
        front(folder, served.grpc_url, repository, aliases=ALIASES) as api,
    ):
        yield f"{api.url}/v1"
        assert "ERROR" not in api.log


def test_the_openai_client_and_a_script_written_for_it(tmp_path):
    with fronted(tmp_path / "models", tmp_path / "front") as url:
        printed = clients.run(CHECKOUT / "examples/openai_script.py", url)
        assert clients.run("with_openai.py", url) == "Done.\n"
    assert "Paris" in printed.partition("Stream: ")[0]
    assert "Parsed: Ticket(topic=" in printed
    assert 0.6 < float(printed.rpartition("Similarity: ")[2]) < 0.95


def write_gguf_model(folder):
    """SmolLM2, from its weights in bfloat16."""
    snapshot = downloads.snapshot("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = json.loads((snapshot / "config.json").read_text())
    content = memoryview((snapshot / "model.safetensors").read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    weights = {}
    for name, about in json.loads(bytes(content[8:start])).items():
        if "shape" in about:
            halves = np.frombuffer(content[start:][slice(*about["data_offsets"])], "<u2")
            weights[name] = (halves.astype("<u4") << 16).view("<f4").reshape(about["shape"])
    values = gguf_writer.sizes(config) | gguf_writer.vocabulary(snapshot)
    values["{}.rope.freq_base"] = float(config["rope_theta"])
    (folder / "1").mkdir(parents=True)
    gguf_writer.write(
        folder / "1/m.gguf", "llama", values, gguf_writer.convert("llama", weights, 64)
    )
    (folder / "1/model.json").write_text('{"model": "m.gguf"}')
    (folder / "config.pbtxt").write_text('backend: "vllm"')


@pytest.fixture(scope="module")
def every_kind(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    write_model(repository, "rank", "reranking", "cross-encoder/ms-marco-MiniLM-L6-v2")
    write_model(repository, "hear", "speech-to-text", "openai/whisper-tiny")
    sample = {"inputs": {"audio": {"b64": base64.b64encode(SPEECH.read_bytes()).decode()}}}
    (repository / "hear/sample_request.json").write_text(json.dumps(sample))
    write_gguf_model(repository / "gguf")
    with fronted(repository, tmp_path_factory.mktemp("front")) as url:
        yield url


@pytest.mark.exhaustive
@pytest.mark.parametrize("client", ["openai_more", "langchain", "litellm", "cohere"])
def test_each_client(every_kind, client):
    printed = clients.run(f"with_{client}.py", every_kind, SPEECH, requirements=clients.OTHERS)
    assert printed.endswith("Done.\n")
