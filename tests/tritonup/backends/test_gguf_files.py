"""Names of GGUF models, and their download from a stand-in Hub."""

import json
import subprocess
import sys

import numpy as np
import pytest
from huggingface_hub import constants

from provisioning import weights
from tests.rig import hub as stand_in
from tests.support.gguf_writer import write
from tests.tritonup.check.support import build
from tritonup.backends.served.vllm import hub, settings
from tritonup.client.chat import ChatTemplate
from tritonup.errors import InferenceError
from tritonup.repository import build_release

SPLIT = [f"big/m-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
FILES = ["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m.q4_k.gguf", "m-BF16.gguf", "m-F16.gguf", *SPLIT]
FILES += ["mmproj-F16.gguf", "a b.gguf"]
CHAT = {
    "tokenizer.chat_template": "{{ bos_token }}[{{ messages[0].content }}]{{ eos_token }}",
    "tokenizer.ggml.tokens": ["<s>", "</s>"],
    "tokenizer.ggml.bos_token_id": 0,
    "tokenizer.ggml.eos_token_id": 1,
}


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    folder, original = (tmp_path_factory.mktemp("shelf") / (digit * 40) for digit in "12")
    (folder / "big").mkdir(parents=True)
    for name in FILES:
        write(folder / name, "llama", CHAT, {"weights": np.ones(4, np.float32)})
    build.write(original, {"tokenizer.json": "{}", "model.safetensors": "large"})
    return {"acme/m-GGUF": folder, "acme/m": original}


def point_at(url, monkeypatch):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setenv("HF_ENDPOINT", url)


@pytest.fixture
def downloaded(shelf, tmp_path, monkeypatch):
    for name, value in (("HF_HUB_CACHE", tmp_path / "cache"), ("HF_TOKEN_PATH", tmp_path / "none")):
        monkeypatch.setattr(constants, name, str(value))
        monkeypatch.setenv(name, str(value))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    with stand_in.on_loopback(shelf) as (url, files):
        point_at(url, monkeypatch)
        yield files


def find(model, folder, **more):
    (folder / "model.json").write_text(json.dumps({"model": model, **more}))
    return hub.find_gguf(settings.read(folder)[0])


@pytest.mark.parametrize(
    ("ending", "files"),
    [
        (":Q4_K_M", ["m-Q4_K_M.gguf"]),
        (":UD-Q4_K_M", ["m-UD-Q4_K_M.gguf"]),
        (":Q4_K", ["m.q4_k.gguf"]),
        (":F16", ["m-F16.gguf"]),
        (":Q8_0", SPLIT),
        ("/a b.gguf", ["a b.gguf"]),
        (f"/{SPLIT[1]}", SPLIT),
    ],
)
def test_a_name_means_the_same_files_on_the_hub_and_in_a_folder(
    shelf, downloaded, tmp_path, ending, files
):
    names = [file.rpartition("/")[2] for file in files]
    assert [path.name for path in find(f"acme/m-GGUF{ending}", tmp_path)] == names
    assert downloaded == [f"acme/m-GGUF/{file}" for file in files]

    (tmp_path / "weights").symlink_to(shelf["acme/m-GGUF"])
    assert find(f"weights{ending}", tmp_path) == [tmp_path / "weights" / file for file in files]


def test_a_model_in_the_cache_loads_while_the_hub_cannot_be_asked(
    downloaded, tmp_path, monkeypatch
):
    found = find("acme/m-GGUF:Q8_0", tmp_path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert find("acme/m-GGUF:Q8_0", tmp_path) == found
    found[1].unlink()
    with pytest.raises(ValueError, match="could not be fetched"):
        find("acme/m-GGUF:Q8_0", tmp_path)


@pytest.mark.parametrize(
    ("model", "more", "says"),
    [
        ("acme/m-GGUF:Q2_K", {}, "no GGUF file for Q2_K.*m-Q4_K_M.gguf"),
        ("acme/m-GGUF/other.gguf", {}, "acme/m-GGUF has no file other.gguf"),
        ("acme/m-GGUF:F16", {"revision": "old"}, "has no revision 'old'"),
        ("acme/absent:F16", {}, "Check the name"),
        ("meta-llama/m:F16", {}, r"gated, and HF_TOKEN is not set.*co/meta-llama/m,"),
        ("model.gguf", {}, "no such file beside model.json"),
    ],
)
def test_a_name_that_leads_nowhere_is_explained(downloaded, tmp_path, model, more, says):
    with pytest.raises(ValueError, match=says):
        find(model, tmp_path, **more)
    assert downloaded == []


def test_a_repository_of_gguf_files_needs_one_of_them_named(downloaded):
    with pytest.raises(ValueError, match=r"name one.*`acme/m-GGUF:Q4_K_M`"):
        hub.require_access(settings.Settings("acme/m-GGUF"))


def test_the_chat_template_comes_from_the_hub_without_a_copy_of_the_model(downloaded, tmp_path):
    assert ChatTemplate.load("acme/m-GGUF:Q8_0").render("hi") == "<s>[hi]</s>"
    assert downloaded == [f"acme/m-GGUF/{SPLIT[0]}"]
    assert not (tmp_path / "cache").exists()
    with pytest.raises(InferenceError, match=r"(?s)401.*HF_TOKEN"):
        ChatTemplate.load("meta-llama/m/m.gguf")


@pytest.mark.parametrize(
    "says", [{"add_bos_token": True}, {"pre": "llama-bpe"}, {"model": "llama"}]
)
def test_a_files_template_leaves_the_begin_token_to_a_server_that_adds_it(tmp_path, says):
    values = CHAT | {f"tokenizer.ggml.{key}": value for key, value in says.items()}
    path = write(tmp_path / "m.gguf", "llama", values, {})
    assert ChatTemplate.load(path).render("hi") == "[hi]</s>"


def test_a_file_without_a_template_or_a_header_is_not_taken_for_jinja(tmp_path):
    with pytest.raises(InferenceError, match="has no chat template"):
        ChatTemplate.load(write(tmp_path / "m.gguf", "llama", {}, {}))
    (tmp_path / "m.gguf").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InferenceError, match="not a GGUF file"):
        ChatTemplate.load(tmp_path / "m.gguf")


def prefetch(folder, engine):
    """Runs the hosts' script here, on what `fetch_weights` would send along."""
    model = {"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": json.dumps(engine)}
    release = build_release(build.write(folder / "models", model))
    sent = weights.script_files(weights.on_the_hub(release.models))
    build.write(folder / "sent", sent)
    command = [sys.executable, folder / "sent/fetch.py"]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def test_a_host_prefetches_the_one_file_and_its_tokenizer_without_other_weights(
    downloaded, tmp_path
):
    engine = {"model": "acme/m-GGUF:Q4_K_M", "tokenizer": "acme/m", "load_format": "gguf"}
    assert prefetch(tmp_path, engine).returncode == 0
    assert downloaded == ["acme/m-GGUF/m-Q4_K_M.gguf", "acme/m/tokenizer.json"]


@pytest.mark.parametrize("model", ["acme/m-GGUF:Q2_K", "acme/m-GGUF/other.gguf"])
def test_a_prefetch_refuses_a_file_that_is_not_there(downloaded, tmp_path, model):
    done = prefetch(tmp_path, {"model": model})
    assert (done.returncode, done.stdout) == (3, f"refused={model}\n")


@pytest.mark.parametrize("model", ["weights", "weights/m-Q4_0.gguf", "weights:Q4_0"])
def test_weights_that_travel_with_the_model_are_not_sought_on_the_hub(tmp_path, model):
    files = {"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": json.dumps({"model": model})}
    release = build_release(build.write(tmp_path, files | {"m/1/weights/m-Q4_0.gguf": ""}))
    assert weights.on_the_hub(release.models) == []
