"""Turn a conversation into the prompt that an instruction-tuned model was trained on."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tritonup.backends.served.vllm.gguf_header import Header
from tritonup.client.chat_files import Find, finder, read_json, read_text
from tritonup.client.chat_gguf import find_header
from tritonup.errors import InferenceError

if TYPE_CHECKING:  # The OpenAI front takes this file to servers that have Python 3.10.
    from typing import Self

Messages = Sequence[Mapping[str, Any]]
# These tags mark the answer for training, and add nothing to a prompt.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@dataclass(frozen=True, kw_only=True)
class ChatTemplate:
    """A Hugging Face chat template. It is code from elsewhere, so it runs in Jinja's sandbox."""

    source: str
    tool_source: str = ""
    """The template for a conversation with tools, where that is another."""
    tokens: Mapping[str, str] = field(default_factory=dict)
    """The special tokens that it may use, such as `eos_token`."""
    server_adds_bos: bool = False
    system: str | None = None
    """The system message of each conversation that has none."""

    @classmethod
    def load(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        token: str | None = None,
        system: str | None = None,
    ) -> "Self":
        """From a model on Hugging Face, a tokenizer's folder, a GGUF model or a Jinja file."""
        if header := find_header(str(name), revision, token):
            found = cls.of_gguf(header)
        elif Path(name).is_file():
            return cls(source=read_text(Path(name)), system=system)
        else:
            found = cls.of_files(finder(str(name), revision, token))
        if not found.source:
            raise InferenceError(
                f"{name} has no chat template, so it may not be instruction-tuned. Send it plain "
                "prompts, or name a template with --chat-template."
            )
        return replace(found, system=system)

    @classmethod
    def of_files(cls, find: Find) -> "Self":
        """Its `source` is empty if the tokenizer has no template."""
        config = read_json(find("tokenizer_config.json"))
        given = config.get("chat_template")
        sources = {"default": given}
        if isinstance(given, list):
            sources = {one.get("name"): one.get("template") for one in given}
        if separate := find("chat_template.jinja"):
            sources = {"default": read_text(separate)}
        usable = {key: text for key, text in sources.items() if isinstance(text, str)}
        named = {key: value for key, value in config.items() if key.endswith("_token")}
        texts = {k: v.get("content") if isinstance(v, dict) else v for k, v in named.items()}
        tokens = {key: text for key, text in texts.items() if isinstance(text, str)}
        adds_bos = config.get("add_bos_token")
        if adds_bos is None and "bos_token" in tokens:
            adds_bos = _adds(
                tokens["bos_token"], read_json(find("tokenizer.json")).get("post_processor")
            )
        return cls(
            source=usable.get("default", ""),
            tool_source=usable.get("tool_use", ""),
            tokens=tokens,
            server_adds_bos=bool(adds_bos),
        )

    @classmethod
    def of_gguf(cls, header: Header) -> "Self":
        """Its `source` is empty if the file has no template."""
        roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
        return cls(
            source=header.text("tokenizer.chat_template"),
            tool_source=header.text("tokenizer.chat_template.tool_use"),
            tokens={f"{key}_token": t for key, role in roles.items() if (t := header.token(role))},
            server_adds_bos=header.adds_bos,
        )

    def render(
        self,
        conversation: str | Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """The prompt for a user's text, or for a list of `{"role": …, "content": …}`.

        `variables` are the template's own switches, such as `enable_thinking`.
        """
        messages = _messages(conversation)
        if self.system is not None and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": self.system})
        template = _compile((tools and self.tool_source) or self.source)
        own = {"messages": messages, "add_generation_prompt": True, "tools": tools}
        try:
            prompt = template.render({**(variables or {}), **self.tokens, **own})
        except Exception as error:  # A template can raise whatever Python can.
            raise InferenceError(f"The chat template refused the conversation: {error}") from None
        # Two of this token make answers worse, and nothing says why.
        return prompt.removeprefix(self.tokens.get("bos_token", "") * self.server_adds_bos)

    @property
    def digest(self) -> str:
        parts = [self.source, dict(self.tokens), self.server_adds_bos, self.system]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@lru_cache(maxsize=64)
def _compile(source: str) -> jinja2.Template:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)
    source = _GENERATION_TAG.sub(
        lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source
    )
    try:
        return sandbox.from_string(source)
    except jinja2.TemplateSyntaxError as error:
        raise InferenceError(
            f"Line {error.lineno} of the chat template is not valid Jinja: {error.message}"
        ) from None


def _messages(conversation: Any) -> list[Mapping[str, Any]]:
    if isinstance(conversation, str):
        return [{"role": "user", "content": conversation}]
    messages = list(conversation) if isinstance(conversation, Sequence) else []
    if not messages or not all(
        isinstance(one, Mapping) and "role" in one and "content" in one for one in messages
    ):
        raise InferenceError('A conversation is a text, or a list of {"role": …, "content": …}.')
    return messages


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _adds(token: str, processor: Any) -> bool:
    """Whether a tokenizer's post-processor puts `token` before each text."""
    if not isinstance(processor, dict):
        return False
    first = (processor.get("single") or [{}])[0].get("SpecialToken", {}).get("id")
    return first == token or any(_adds(token, one) for one in processor.get("processors", ()))
