import json

import numpy as np
import pytest
from huggingface_hub import constants

from tests.rig import hub
from tests.support import gguf_writer
from tests.tritonup.add.shelf import COMMIT, LLAMA, POOLED, TEMPLATE, model
from tritonup.add.draft import AddError
from tritonup.add.sources import Choices, draft_source

CODE_COMMIT = "c0de" + "0" * 36


@pytest.fixture(scope="module")
def shelf(tmp_path_factory):
    def place(commit=COMMIT):
        return tmp_path_factory.mktemp("hub") / commit

    (quantized := place()).mkdir()
    tensors = {"token_embd.weight": np.zeros((2, 8), np.float32)}
    values = {"{}.context_length": 512, "tokenizer.chat_template": "x"}
    gguf_writer.write(quantized / "tiny-Q8_0.gguf", "llama", values, tensors)
    gguf_writer.write(quantized / "tiny-F16.gguf", "bert", {"{}.pooling_type": 1}, tensors)
    chat = model(place(), "LlamaForCausalLM", TEMPLATE, **LLAMA)
    borrowed = {"AutoModel": "acme/code--own.Model"}
    ranks = {"README.md": b"---\npipeline_tag: text-ranking\n---\n"}
    models = {
        **dict.fromkeys(("acme/Vectors", "private/vectors"), model(place(), "BertModel", POOLED)),
        **dict.fromkeys(("acme/chat", hub.LLAMA), chat),
        "acme/tiny-GGUF": quantized,
        "acme/borrower": model(place(), "BertModel", POOLED, auto_map=borrowed),
        "acme/code": model(place(CODE_COMMIT), None),
        "acme/judge": model(place(), "Qwen3ForCausalLM", ranks),
    }
    with hub.on_loopback(models) as served:
        yield served


@pytest.fixture
def draft(shelf, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_ENDPOINT", shelf[0])
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))

    def draft(source, token="", **choices):
        monkeypatch.setenv("HF_TOKEN", token)
        return draft_source(source, Choices(**choices), confirm=lambda _: False)

    return draft


def settings(made):
    return json.loads(made.files["1/model.json"])


@pytest.mark.parametrize(
    "source",
    ["acme/Vectors", f"acme/Vectors@{COMMIT}", "https://huggingface.co/acme/Vectors/tree/main"],
)
def test_a_model_is_pinned_and_its_weights_stay_on_the_hub(draft, shelf, source):
    made = draft(source)
    assert made.name == "Vectors"
    pinned = {"model": "acme/Vectors", "revision": COMMIT}
    assert settings(made) == {"task": "embedding", **pinned, "parameters": 12}
    assert all(isinstance(content, bytes) for content in made.files.values())
    assert not [name for name in shelf[1] if name.endswith((".safetensors", "tokenizer.json"))]


def test_a_language_model_pins_its_tokenizer_too_and_has_its_size(draft):
    written = settings(made := draft("acme/chat"))
    assert (written["revision"], written["tokenizer_revision"]) == (COMMIT, COMMIT)
    assert written["max_model_len"] == 4096
    assert json.loads(made.files["1/size.json"])["layers"] == 2


@pytest.mark.parametrize("source", ["acme/tiny-GGUF:Q8_0", "acme/tiny-GGUF/tiny-Q8_0.gguf"])
def test_a_gguf_model_is_read_from_its_header(draft, source):
    written = settings(made := draft(source))
    assert (made.name, made.task) == ("tiny", "chat")
    assert [written[key] for key in ("model", "revision", "max_model_len")] == [source, COMMIT, 512]


def test_code_from_another_repository_is_pinned_to_that_ones_commit(draft):
    written = settings(draft("acme/borrower", trust_remote_code=True))
    assert (written["trust_remote_code"], written["code_revision"]) == (True, CODE_COMMIT)


@pytest.mark.parametrize(
    ("source", "why"), [(hub.RENAMED, "gated"), ("private/vectors", "private")]
)
def test_a_token_opens_a_model_and_is_written_nowhere(draft, source, why):
    made = draft(source, hub.APPROVED_TOKEN)
    assert settings(made)["model"] == source.replace(hub.RENAMED, hub.LLAMA)
    assert f"is {why}" in made.notes[1]
    assert hub.APPROVED_TOKEN not in repr(made)


@pytest.mark.parametrize(
    ("source", "token", "cause"),
    [
        ("acme/Vectros", "", "Check its spelling. If the model is private, run `hf auth login`"),
        ("private/vectors", hub.UNAPPROVED_TOKEN, "private, let your token read it"),
        ("acme/Vectors@v9", "", "has no revision `v9`"),
        ("acme/Vectors", hub.EXPIRED_TOKEN, "revoked or expired"),
        (hub.LLAMA, "", "is gated. Accept its licence .* set HF_TOKEN"),
        (hub.LLAMA, hub.UNAPPROVED_TOKEN, "as the owner of this computer's token"),
        (hub.LLAMA, hub.WAITING_TOKEN, "not yet approved"),
        (hub.LLAMA, hub.NARROW_TOKEN, "enable access to public gated repositories"),
        ("acme/judge", "", "seems to be a reranker"),
        ("acme/borrower", "", "--trust-remote-code"),
        ("acme/tiny-GGUF", "", "`tritonup add acme/tiny-GGUF:"),
        ("acme/tiny-GGUF:Q2_K", "", "no GGUF file for Q2_K.*tiny-Q8_0.gguf"),
        ("acme/tiny-GGUF/other.gguf", "", "has no other.gguf.*tiny-Q8_0.gguf"),
        ("acme/tiny-GGUF:F16", "", "an embedding or reranking model"),
        ("acme/Vectors:main", "", "write acme/Vectors@REVISION"),
        ("models/net.onnx", "", "There is no file or folder models/net.onnx"),
    ],
)
def test_a_refusal_names_its_cause_and_the_next_step(draft, source, token, cause):
    with pytest.raises(AddError, match=cause):
        draft(source, token)


def test_a_hub_that_is_gone_is_not_blamed_on_the_name(draft, monkeypatch):
    with hub.on_loopback({}) as (url, _):
        monkeypatch.setenv("HF_ENDPOINT", url.replace("//", "//me:secret@"))
    with pytest.raises(AddError, match="Cannot ask Hugging Face about acme/Vectors") as refusal:
        draft("acme/Vectors")
    assert "secret" not in str(refusal.value)
