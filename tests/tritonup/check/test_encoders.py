"""A model that generates no text is refused under the `vllm` backend."""

import json

import pytest

from tests.rig import hub as stand_in
from tests.tritonup.check.support.build import X_TO_Y, ensemble, findings, only, step, write
from tests.tritonup.check.test_checkpoint import WHOLE, carried
from tests.tritonup.check.test_fit import DROPLET, NVIDIA, hub, llm  # noqa: F401
from tests.tritonup.check.test_gguf import LOCAL, gguf
from tests.tritonup.check.test_hub_access import COMMIT, deploy
from tritonup.errors import RepositoryError

BERT = {"architectures": ["BertModel"], "model_type": "bert"}
QWEN = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3"}
STAGES = json.dumps([{"type": "sentence_transformers.models.Pooling", "path": "1_Pooling"}])
VECTORS = {
    "m/sample_request.json": json.dumps({"inputs": {"embedding_request": "{}", "text_input": ""}})
}


def folder(config, **files):
    return {"config.json": json.dumps(config), "model.safetensors": WHOLE} | files


def cache(place, config):
    snapshot = f"models--acme--m/snapshots/{COMMIT}"
    write(
        place, {"models--acme--m/refs/main": COMMIT, f"{snapshot}/config.json": json.dumps(config)}
    )


@pytest.mark.parametrize("below", ["m", "m/1", "m/1/weights"])
def test_a_downloaded_folder_is_pointed_to_add(tmp_path, below):
    files = {f"{below}/{name}": content for name, content in folder(BERT).items()}
    error = only(findings(tmp_path, files))
    assert "run `tritonup add FOLDER`" in error and "vllm" not in error


@pytest.mark.parametrize(
    "files",
    [
        folder(BERT),
        folder({"model_type": "xlm-roberta"}),
        folder({"architectures": ["Qwen2Model"]}),
        folder({"architectures": ["LlamaForSequenceClassification"]}),
        folder({"architectures": ["ResNetForImageClassification"]}),
        folder({"architectures": ["WhisperForConditionalGeneration"]}),
        folder({"architecture": "resnet18", "pretrained_cfg": {}}),
        folder(QWEN, **{"modules.json": STAGES}),
    ],
)
@pytest.mark.parametrize("stack", [{}, LOCAL])
def test_a_folder_that_generates_no_text_is_refused(tmp_path, files, stack):
    error = only(findings(tmp_path, carried(files), **stack))
    assert error.startswith("m/1/model.json:2: ") and "generates no text" in error
    assert "`tritonup add FOLDER`" in error


@pytest.mark.parametrize(
    "name",
    [
        *("LlamaForCausalLM", "GPT2LMHeadModel", "ChatGLMModel", "InternVLChatModel", "MiniCPMV"),
        *("Gemma3ForConditionalGeneration", "BartForConditionalGeneration", "NVLM_D"),
    ],
)
def test_a_generator_passes_whatever_it_is_called(tmp_path, hub, name):  # noqa: F811
    cache(hub, {"architectures": [name], "model_type": "own"})
    assert findings(tmp_path, llm("acme/m"), **DROPLET) == []


@pytest.mark.parametrize(
    ("architecture", "values"),
    [("bert", {}), ("nomic-bert", {}), ("whisper", {}), ("qwen3", {"{}.pooling_type": 3})],
)
def test_a_gguf_encoder_is_refused(tmp_path, architecture, values):
    gguf(tmp_path / "m/1/m.gguf", architecture, values)
    error = only(findings(tmp_path, llm("m.gguf")))
    assert "not continue a text" in error and "`tritonup add OWNER/NAME` with the original" in error


def test_nvidias_backend_may_still_embed_for_a_model_that_asks_it_to(tmp_path, hub):  # noqa: F811
    cache(hub, BERT)
    assert "`tritonup add acme/m`" in only(findings(tmp_path, llm("acme/m"), **DROPLET))
    assert findings(tmp_path, llm("acme/m", runner="pooling"), **DROPLET) == []
    assert findings(tmp_path, llm("acme/m") | VECTORS, **DROPLET) == findings(tmp_path) == []
    for stack in (LOCAL, DROPLET | {"image": f"{NVIDIA}:25.09-vllm-python-py3"}):
        assert "Only NVIDIA's vLLM image embeds" in only(findings(tmp_path, **stack))


def test_an_ensemble_may_ask_for_embeddings_too(tmp_path, hub):  # noqa: F811
    cache(hub, BERT)
    call = step("m", {"text_input": "x", "embedding_request": "x"}, {"text_output": "y"})
    config = X_TO_Y.replace("FP32", "STRING")
    assert findings(tmp_path, llm("acme/m") | ensemble(call, config=config), **DROPLET) == []


def test_the_preview_reads_the_config_on_the_hub(tmp_path, monkeypatch):
    kinds = {"bert": folder(BERT), "chat": folder(QWEN), "broken": {"config.json": "<html>"}}
    kinds["embed"] = folder(QWEN, **{"modules.json": STAGES})
    shelf = {f"acme/{n}": write(tmp_path / n / COMMIT, files) for n, files in kinds.items()}
    monkeypatch.delenv("HF_HUB_OFFLINE")
    with stand_in.on_loopback(shelf) as (url, _):
        for name in ("chat", "broken"):
            assert deploy(tmp_path / "models", llm(f"acme/{name}"), HF_ENDPOINT=url) == []
        for name in ("bert", "embed"):
            with pytest.raises(RepositoryError, match=f"generates no text.*add acme/{name}`"):
                deploy(tmp_path / "models", llm(f"acme/{name}"), HF_ENDPOINT=url)
