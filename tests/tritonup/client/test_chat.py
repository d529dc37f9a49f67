import json

import pytest

from tritonup.client.chat import ChatTemplate
from tritonup.errors import InferenceError

TEMPLATE = """{{ bos_token }}
{%- for message in messages %}
    {% if message.role == "tool" %}{{ raise_exception("No tools.") }}{% endif %}
<{{ message.role }}>{% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}<assistant>{% endif %}"""
ADDS_BOS = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}]}


def tokenizer(folder, post_processor=None, **config):
    tokens = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(tokens | config))
    (folder / "tokenizer.json").write_text(json.dumps({"post_processor": post_processor}))
    return folder


def test_a_text_becomes_a_users_turn_and_stays_text(tmp_path):
    prompt = ChatTemplate.load(tokenizer(tmp_path), system="Be brief.").render("{{ 1 + 1 }} <&>")
    assert prompt == "<s><system>Be brief.</s>\n<user>{{ 1 + 1 }} <&></s>\n<assistant>"


@pytest.mark.parametrize(
    "settings",
    [{"add_bos_token": True}, {"post_processor": {"processors": [{"type": "Byte"}, ADDS_BOS]}}],
)
def test_the_begin_token_is_left_to_a_tokenizer_that_adds_it(tmp_path, settings):
    assert ChatTemplate.load(tokenizer(tmp_path, **settings)).render("a").startswith("<user>")


def test_a_template_is_found_wherever_a_tokenizer_keeps_it(tmp_path):
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": "listed"}]
    assert ChatTemplate.load(tokenizer(tmp_path, chat_template=named)).render("a") == "listed"
    (tmp_path / "chat_template.jinja").write_text("apart")
    assert ChatTemplate.load(tmp_path).render("a") == "apart"
    assert ChatTemplate.load(tmp_path / "chat_template.jinja").render("a") == "apart"


def test_a_base_model_is_said_to_have_no_template(tmp_path):
    with pytest.raises(InferenceError, match="has no chat template"):
        ChatTemplate.load(tokenizer(tmp_path, chat_template=None))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (TEMPLATE, "No tools."),
        ("{{ messages.clear() }}", "unsafe"),
        ("{% if %}", "not valid Jinja"),
    ],
    ids=["refuses", "sandboxed", "broken"],
)
def test_a_templates_failure_is_explained(source, message):
    with pytest.raises(InferenceError, match=message):
        ChatTemplate(source=source).render([{"role": "tool", "content": ""}])
