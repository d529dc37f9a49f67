"""What the front learns from a model's files."""

import asyncio
import json

import numpy as np
import pytest

from tests.support import gguf_writer
from tests.support.nvidia_vllm import write_tokenizer
from tritonup.openai.encoder import Encoder
from tritonup.openai.errors import ApiError
from tritonup.openai.language import Language
from tritonup.openai.messages import render

HI = [{"role": "user", "content": "Hi"}]


def described(kind, folder, config=None, **engine):
    if config:
        (folder / "weights/config.json").write_text(json.dumps(config))
    (folder / "model.json").write_text(json.dumps({"model": "weights"} | engine))
    return kind(folder)


def count(facts, text, limit=None):
    return asyncio.run(facts.counter.count([text], limit))[0]


@pytest.mark.parametrize(
    ("engine", "config", "context"),
    [
        ({}, None, 8192),
        ({"max_model_len": "2K"}, None, 2048),
        ({"max_model_len": -1}, {"text_config": {"max_position_embeddings": 99}}, 99),
        ({}, {"n_positions": 10, "rope_scaling": {"rope_type": "yarn", "factor": 4}}, 40),
        ({}, {"model_type": "mamba"}, None),
    ],
)
def test_the_context_is_the_stated_one_or_the_trained_one(tmp_path, engine, config, context):
    write_tokenizer(tmp_path / "weights")
    assert described(Language, tmp_path, config, **engine).context == context


def test_a_gguf_file_gives_its_template_its_tokenizer_and_its_context(tmp_path):
    values = {
        "{}.context_length": 77,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "llama-bpe",
        "tokenizer.ggml.tokens": ["<s>", "H", "i", "Hi", "!"],
        "tokenizer.ggml.merges": ["H i"],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}!",
    }
    gguf_writer.write(tmp_path / "m.gguf", "llama", values, {"w": np.ones(4, np.float32)})
    language = described(Language, tmp_path, model="m.gguf")
    assert (render(language, HI, "messages"), language.context) == ("Hi!", 77)
    assert count(language, "Hi!") == 3

    write_tokenizer(tmp_path / "other", template="other")
    language = described(Language, tmp_path, model="m.gguf", tokenizer="other")
    assert (render(language, HI, "messages"), language.context) == ("other", 77)


def test_a_base_model_cannot_chat_until_it_is_given_a_template(tmp_path):
    write_tokenizer(tmp_path / "weights", template=None)
    with pytest.raises(ApiError, match=r"chat_template\.jinja"):
        render(described(Language, tmp_path), HI, "messages")
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}", "utf-8-sig")
    assert render(Language(tmp_path), HI, "messages") == "Hi"


@pytest.mark.parametrize(
    ("turn", "prompt"),
    [
        ("{{ m.content }}", "[system]A[user]B[system]C"),
        ("{% for part in m.content %}{{ part.text }}{% endfor %}", "[system]A[user]B[system]C"),
        ("{{ m.content if loop.first or m.role != 'system' }}", "[system]A[user]B[user]C"),
        ("{{ m.content if m.role != 'system' }}", "[user]A\n\nB\n\nC"),
        ("{{ m.content if loop.index < 3 else raise_exception('No.') }}", "[user]A\n\nB\n\nC"),
    ],
    ids=["takes all", "takes only parts", "drops a later system", "drops any system", "refuses"],
)
def test_every_message_reaches_the_model_whatever_its_template_takes(tmp_path, turn, prompt):
    template = "{% for m in messages %}[{{ m.role }}]" + turn + "{% endfor %}"
    write_tokenizer(tmp_path / "weights", template=template)
    given = [("system", "A"), ("user", "B"), ("system", "C")]
    turns = [{"role": role, "content": text} for role, text in given]
    assert render(described(Language, tmp_path), turns, "messages") == prompt


def test_a_template_cannot_leave_its_sandbox(tmp_path):
    write_tokenizer(tmp_path / "weights", template="{{ raise_exception.__globals__.keys() }}")
    with pytest.raises(ApiError, match="unsafe"):
        render(described(Language, tmp_path), HI, "messages")


def test_a_long_text_of_long_tokens_is_counted_in_full(tmp_path):
    write_tokenizer(tmp_path / "weights", added=["=" * 100])
    assert count(described(Language, tmp_path), "=" * 100 * 900, limit=1000) == 900


def test_an_encoders_limit_follows_the_engines_rules(tmp_path):
    write_tokenizer(tmp_path / "weights")
    roberta = {"model_type": "roberta", "max_position_embeddings": 514, "pad_token_id": 1}
    found = described(Encoder, tmp_path, roberta, task="reranking")
    assert (found.limit, found.cuts, found.gives_logits) == (512, False, False)
    found = described(Encoder, tmp_path, task="embedding", max_length=64)
    assert (found.limit, found.cuts) == (64, True)


def test_a_users_own_model_is_counted_if_it_has_a_tokenizer(tmp_path):
    assert Encoder(tmp_path).counter is None
    assert count(Encoder(write_tokenizer(tmp_path)), "abc") == 3
