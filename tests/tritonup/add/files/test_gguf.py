import json

import pytest

from tests.tritonup.add.files.support.drafts import checked, draft, gguf_file, refusal


def test_a_language_model_goes_to_vllm_with_its_context(tmp_path):
    made = draft(gguf_file(tmp_path / "my model:Q4", values={"tokenizer.chat_template": "x"}))
    assert checked(made, tmp_path).backend == "vllm"
    assert (made.summary, made.notes) == ("a chat model in GGUF", ())
    settings = json.loads(made.files["1/model.json"])
    assert (settings["model"], settings["max_model_len"]) == ("model.gguf", 128)


def test_any_part_of_a_split_model_brings_the_others(tmp_path):
    gguf_file(tmp_path / "m.gguf", parts=2)
    first, second = sorted(tmp_path.iterdir())
    made = draft(second)
    checked(made, tmp_path)
    assert made.files["1/model-00001-of-00002.gguf"] == first
    second.unlink()
    assert f"{second} is missing" in refusal(first)
    assert "one of 2 parts" in refusal(first.rename(tmp_path / "m.gguf"))


@pytest.mark.parametrize(
    ("architecture", "values", "says"),
    [
        ("nomic-bert", {}, "an embedding or reranking model"),
        ("qwen3", {"{}.pooling_type": 3}, "an embedding or reranking model"),
        ("gemma-embedding", {"{}.attention.causal": False}, "an embedding or reranking model"),
        ("llama-embed", {}, "an embedding or reranking model"),
        ("whisper", {}, "a speech model"),
        ("t5", {}, "an encoder with a decoder"),
        ("clip", {}, "its type is `mmproj`"),
        ("llama", {"general.type": "adapter"}, "its type is `adapter`"),
    ],
)
def test_what_generates_no_text_is_refused(tmp_path, architecture, values, says):
    assert says in refusal(gguf_file(tmp_path / "m.gguf", architecture, values))


def test_an_architecture_for_vllm_alone_comes_with_a_note(tmp_path):
    assert "not on `local`" in draft(gguf_file(tmp_path / "m.gguf", "phi3")).notes[0]
