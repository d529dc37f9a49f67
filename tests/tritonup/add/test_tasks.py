"""What `add` makes of a model's files."""

import base64
import io
import json
import wave
import zlib
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tritonup.add.shelf import LLAMA, MEDIA, POOLED, TEMPLATE, labels, model, weights
from tritonup.add.draft import AddError
from tritonup.add.placing import staged
from tritonup.add.sources import Choices, draft_source
from tritonup.repository.selection import select

TIMM = {"architecture": "resnet18", "num_classes": 3, "pretrained_cfg": {}}
CLASSIFIER = "BertForSequenceClassification"
OWN_CODE = {"auto_map": {"AutoModel": "own.Model"}}


def draft(folder, **choices):
    return draft_source(str(folder), Choices(**choices), confirm=lambda _: False)


def kind(name):
    return {"config_sentence_transformers.json": {"model_type": name}}


@pytest.mark.parametrize(
    ("architecture", "files", "config", "asked", "task", "outputs"),
    [
        ("BertModel", POOLED, {}, None, "embedding", {"embedding": 8}),
        ("Qwen3ForCausalLM", POOLED | TEMPLATE, {}, None, "embedding", {"embedding": 8}),
        ("BertForMaskedLM", {}, {}, "embedding", "embedding", {"embedding": 8}),
        (CLASSIFIER, {}, labels("x"), None, "reranking", {"score": 1}),
        (CLASSIFIER, {}, labels("x"), *["text-classification"] * 2, {"probs": 1, "label": 1}),
        (CLASSIFIER, {}, {}, None, "text-classification", {"probs": 2, "label": 1}),
        (
            "ViTForImageClassification",
            MEDIA,
            labels(*"abcd"),
            None,
            "image-classification",
            {"probs": 4, "label": 1},
        ),
        (
            None,
            {"tokenizer.json": None},
            TIMM,
            None,
            "image-classification",
            {"probs": 3, "label": 1},
        ),
        ("Wav2Vec2ForCTC", MEDIA, {}, None, "speech-to-text", {"text": 1}),
        (
            "WhisperForConditionalGeneration",
            MEDIA,
            {"is_encoder_decoder": True},
            None,
            "speech-to-text",
            {"text": 1},
        ),
        ("LlamaForCausalLM", TEMPLATE, LLAMA, None, "chat", {}),
        ("LlamaForCausalLM", {"chat_template.jinja": b"x"}, LLAMA, None, "chat", {}),
        ("LlamaForCausalLM", TEMPLATE, LLAMA, "completion", "completion", {}),
        ("GPT2LMHeadModel", {}, {"model_type": "gpt2"}, None, "completion", {}),
    ],
)
def test_the_files_decide_the_task_and_the_folder_passes_check(
    tmp_path, architecture, files, config, asked, task, outputs
):
    made = draft(model(tmp_path / "m", architecture, files, **config), task=asked)
    assert made.task == task
    with staged(tmp_path / "repository", made) as folder:
        source = select(folder.parent).sources["m"]
    assert source.backend == ("tritonup" if outputs else "vllm")
    assert {one.name: one.dims[0] for one in source.config.output} == outputs
    assert ("timm" in [line.text for line in source.requirements]) == (config is TIMM)


@pytest.mark.parametrize(
    ("architecture", "files", "config", "asked", "cause"),
    [
        ("T5ForConditionalGeneration", {}, {"is_encoder_decoder": True}, None, "encoder-decoder"),
        ("BertForTokenClassification", {}, {}, "text-classification", "labels each token"),
        ("BertForQuestionAnswering", {}, {}, None, "finds answers.*add --python"),
        ("Dinov2Model", MEDIA, {}, "embedding", "neither classifies images"),
        ("Wav2Vec2ForSequenceClassification", MEDIA, {}, None, "neither classifies images"),
        (None, {}, TIMM | {"num_classes": 0}, None, "no classifier"),
        ("BertForMaskedLM", kind("SparseEncoder"), {}, "embedding", "sparse vectors"),
        ("BertForMaskedLM", {}, {}, None, "bare text encoder.*--task embedding"),
        ("BertForMaskedLM", {}, {}, "completion", "allow only --task embedding"),
        ("BertModel", POOLED, {}, "chat", "cannot be served as a chat model"),
        (CLASSIFIER, {}, labels(*"ab"), "reranking", "with 2 labels"),
        ("LlamaForCausalLM", {}, {}, "chat", "no chat template"),
        ("LlamaForCausalLM", TEMPLATE, {}, "embedding", "--task chat or --task completion"),
        ("Qwen3ForSequenceClassification", TEMPLATE, labels("x"), None, "through a chat template"),
        ("Qwen3Model", TEMPLATE, {}, None, "through a chat template"),
        ("Qwen3ForCausalLM", kind("CrossEncoder"), {}, None, "reranker.*cross-encoder"),
        ("Qwen3ForCausalLM", kind("CrossEncoder"), {}, "reranking", "no classifier"),
        ("Gemma3ForConditionalGeneration", TEMPLATE, {"text_config": {}}, None, "--task chat"),
        (
            "BertModel",
            POOLED | {"1_Pooling/config.json": {"pooling_mode": "x"}},
            {},
            None,
            "pooling is x",
        ),
        (CLASSIFIER, {}, {"quantization_config": {"bits": 4}}, None, "is quantized"),
        ("LlamaForCausalLM", {}, {"quantization": {"bits": 4}}, None, "MLX"),
        (CLASSIFIER, {"tokenizer.json": None}, {}, None, "has no tokenizer"),
        ("BertModel", POOLED, OWN_CODE, None, "`own.Model`.*--trust-remote-code"),
        (
            None,
            {"config.json": None, "adapter_config.json": {"base_model_name_or_path": "a/b"}},
            {},
            None,
            "adapter.* for a/b",
        ),
        (
            "BertModel",
            {"model.safetensors": None, "onnx/model.onnx": b"x"},
            {},
            None,
            "only `onnx/model.onnx`",
        ),
        (
            None,
            {"config.json": None, "m-Q8_0.gguf": b"x", "m-Q4_K_M.gguf": b"x"},
            {},
            None,
            "`Q4_K_M`, `Q8_0`.*m:Q4_K_M`",
        ),
        (
            None,
            {"config.json": None, "checkpoint-9/config.json": {}},
            {},
            None,
            "further down, in `checkpoint-9`",
        ),
        (
            CLASSIFIER,
            {"model.safetensors": b"version https://git-lfs.github.com/spec/v1"},
            {},
            None,
            "git lfs pull",
        ),
        (
            CLASSIFIER,
            {"tokenizer.json": b"version https://git-lfs.github.com/spec/v1"},
            {},
            None,
            "git lfs pull",
        ),
        (CLASSIFIER, {"model.safetensors": weights()[:-1]}, {}, None, "is cut short"),
        (
            CLASSIFIER,
            {
                "model.safetensors": None,
                "model.safetensors.index.json": {"weight_map": {"w": "model-1.safetensors"}},
            },
            {},
            None,
            "missing `model-1",
        ),
        (CLASSIFIER, {"config.json": b"{,"}, {}, None, "config.json .* is not valid JSON"),
    ],
)
def test_what_cannot_be_served_is_refused_with_its_reason(
    tmp_path, architecture, files, config, asked, cause
):
    with pytest.raises(AddError, match=cause):
        draft(model(tmp_path / "m", architecture, files, **config), task=asked)


def test_a_language_model_that_is_called_an_embedder_is_one_only_without_a_chat_template(tmp_path):
    assert (
        draft(model(tmp_path / "embed", "Qwen3ForCausalLM"), task="embedding").task == "embedding"
    )
    chatty = model(tmp_path / "embed-it", "Qwen3ForCausalLM", TEMPLATE)
    for asked in (None, "embedding"):
        with pytest.raises(AddError, match="through a chat template"):
            draft(chatty, task=asked)


def test_a_tokenizer_that_is_only_sentencepieces_file_brings_its_readers(tmp_path):
    def packages(name, files):
        made = draft(model(tmp_path / name, CLASSIFIER, {"spm.model": b"\n\x0e"} | files))
        return set(made.files["requirements.txt"].split())

    more = packages("old", {"tokenizer.json": None}) - packages("new", {})
    assert more == {b"protobuf", b"sentencepiece"}


def test_labels_are_in_the_order_of_their_numbers_and_one_to_a_line(tmp_path):
    names = {str(n): f"l{n}" for n in sorted(range(11), key=str)} | {"1": "ENTAILMENT", "2": "é\nb"}
    made = draft(model(tmp_path / "m", CLASSIFIER, id2label=names))
    lines = made.files["labels.txt"].decode().splitlines()
    assert lines == ["l0", "ENTAILMENT", "é b", *(f"l{n}" for n in range(3, 11))]
    assert "not as a zero-shot classifier" in made.notes[-1]


def test_an_embeddings_length_follows_its_last_stage(tmp_path):
    dense = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    files = {
        "modules.json": [*POOLED["modules.json"], dense],
        "2_Dense/config.json": {"out_features": 5},
    }
    made = draft(model(tmp_path / "m", "BertModel", POOLED | files))
    assert b'"embedding", data_type: TYPE_FP32, dims: [ 5 ]' in made.files["config.pbtxt"]


def test_code_is_trusted_and_carried_only_where_it_is_needed_and_allowed(tmp_path):
    def trust_and_code(folder, **choices):
        files = draft(folder, **choices).files
        trust = json.loads(files["1/model.json"]).get("trust_remote_code", False)
        return trust, "1/weights/own.py" in files

    code = {"own.py": b"pass"}
    needs = model(tmp_path / "a", "BertModel", POOLED | code, **OWN_CODE)
    assert trust_and_code(needs, trust_remote_code=True) == (True, True)
    plain = model(tmp_path / "b", "BertModel", POOLED | code)
    assert trust_and_code(plain, trust_remote_code=True) == (False, False)
    native = model(tmp_path / "c", "Phi3ForCausalLM", code, model_type="phi3", **OWN_CODE)
    assert trust_and_code(native) == (False, False)


def test_a_snapshot_in_the_hubs_cache_is_named_for_its_model_and_read_through_its_links(tmp_path):
    cache = tmp_path / "models--acme--Tiny-v1"
    blobs = model(cache / "blobs", CLASSIFIER, {"pytorch_model.bin": b"twice"})
    (snapshot := cache / "snapshots/abc").mkdir(parents=True)
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
    made = draft(snapshot)
    assert draft(cache) == made
    assert json.loads(made.files["1/model.json"])["parameters"] == 12
    with staged(tmp_path / "repository", made) as folder:
        copies = {path.name: path.is_symlink() for path in (folder / "1/weights").iterdir()}
    assert folder.name == "Tiny-v1"
    assert copies == dict.fromkeys(["config.json", "model.safetensors", "tokenizer.json"], False)
    (blobs / "model.safetensors").unlink()
    with pytest.raises(AddError, match="Download the model again"):
        draft(snapshot)


def test_the_samples_are_a_real_picture_and_a_real_recording(tmp_path):
    def sample(architecture, name):
        files = draft(model(tmp_path / name, architecture, MEDIA)).files
        return base64.b64decode(json.loads(files["sample_request.json"])["inputs"][name]["b64"])

    with wave.open(io.BytesIO(sample("HubertForCTC", "audio"))) as recording:
        assert (recording.getframerate(), recording.getnframes()) == (16_000, 1600)
    pixels = sample("ViTForImageClassification", "image").partition(b"IDAT")[2]
    assert len(zlib.decompressobj().decompress(pixels)) == 32 * (1 + 32 * 3)


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = ["architectures", "id2label", "num_labels", "auto_map", "model_type", "hidden_size", "dtype"]


@given(
    st.sampled_from([CLASSIFIER, "LlamaForCausalLM"]),
    st.dictionaries(st.sampled_from(KEYS), anything, max_size=2),
)
def test_any_config_gives_a_model_or_a_message(tmp_path_factory, architecture, config):
    with suppress(AddError):
        made = draft(model(tmp_path_factory.getbasetemp() / "any", architecture, **config))
        assert json.loads(made.files["1/model.json"])["model"] == "weights"
