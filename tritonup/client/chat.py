"""Turn a conversation into the prompt that an instruction-tuned model was trained on."""

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn, Self

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tritonup.backends.served.vllm.gguf_header import Header
from tritonup.client.chat_gguf import find_header
from tritonup.errors import InferenceError

Messages = Sequence[Mapping[str, Any]]
# These tags mark the answer for training, and add nothing to a prompt.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


@dataclass(frozen=True, kw_only=True)
class ChatTemplate:
    """A Hugging Face chat template. It is code from elsewhere, so it runs in Jinja's sandbox."""

    source: str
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
    ) -> Self:
        """From a model on Hugging Face, a tokenizer's folder, a GGUF model or a Jinja file."""
        if header := find_header(str(name), revision, token):
            return cls._of_gguf(name, header, system)
        path = Path(name)
        if path.is_file():
            return cls(source=_text(path), system=system)
        find: Callable[[str], Path | None] = (
            partial(_in_folder, path)
            if path.is_dir()
            else partial(_on_hub, str(name), revision, token)
        )
        config = _json(find("tokenizer_config.json"))
        source = config.get("chat_template")
        if isinstance(source, list):
            source = {one.get("name"): one.get("template") for one in source}.get("default")
        if separate := find("chat_template.jinja"):
            source = _text(separate)
        if not isinstance(source, str):
            raise _no_template(name)
        named = {key: value for key, value in config.items() if key.endswith("_token")}
        texts = {k: v.get("content") if isinstance(v, dict) else v for k, v in named.items()}
        tokens = {key: text for key, text in texts.items() if isinstance(text, str)}
        adds_bos = config.get("add_bos_token")
        if adds_bos is None and "bos_token" in tokens:
            adds_bos = _adds(
                tokens["bos_token"], _json(find("tokenizer.json")).get("post_processor")
            )
        return cls(source=source, tokens=tokens, server_adds_bos=bool(adds_bos), system=system)

    @classmethod
    def _of_gguf(cls, name: str | Path, header: Header, system: str | None) -> Self:
        if not (source := header.text("tokenizer.chat_template")):
            raise _no_template(name)
        roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
        tokens = {f"{key}_token": t for key, role in roles.items() if (t := header.token(role))}
        return cls(source=source, tokens=tokens, server_adds_bos=header.adds_bos, system=system)

    def render(self, conversation: str | Messages) -> str:
        """The prompt for a user's text, or for a list of `{"role": …, "content": …}`."""
        messages = _messages(conversation)
        if self.system is not None and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": self.system})
        template = self._compiled
        try:
            prompt = template.render(
                messages=messages, add_generation_prompt=True, tools=None, **self.tokens
            )
        except Exception as error:  # A template can raise whatever Python can.
            raise InferenceError(f"The chat template refused the conversation: {error}") from None
        # Two of this token make answers worse, and nothing says why.
        return prompt.removeprefix(self.tokens.get("bos_token", "") * self.server_adds_bos)

    @property
    def digest(self) -> str:
        parts = [self.source, dict(self.tokens), self.server_adds_bos, self.system]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]

    @cached_property
    def _compiled(self) -> jinja2.Template:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
        sandbox.globals["raise_exception"] = _refuse
        sandbox.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)
        source = _GENERATION_TAG.sub(
            lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", self.source
        )
        try:
            return sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise InferenceError(
                f"Line {error.lineno} of the chat template is not valid Jinja: {error.message}"
            ) from None


def _no_template(name: str | Path) -> InferenceError:
    return InferenceError(
        f"{name} has no chat template, so it may not be instruction-tuned. Send it plain "
        "prompts, or name a template with --chat-template."
    )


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


def _in_folder(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).is_file() else None


def _on_hub(name: str, revision: str | None, token: str | None, file: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache  # Slow to import.

    try:
        # The cache also remembers that a file is not there, and then spares a request.
        cached = try_to_load_from_cache(name, file, revision=revision)
        if cached is not None:
            return Path(cached) if isinstance(cached, str) else None
        return Path(hf_hub_download(name, file, revision=revision, token=token))
    except Exception as error:  # Its HTTP library, and so its errors, change between releases.
        offline = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not offline:
            return None
        if offline and file == "chat_template.jinja":  # Most models keep it in their config.
            return None
        reason = str(error).strip().partition("\n")[0]
        raise InferenceError(
            f"Could not get the chat template of {name} from Hugging Face: {reason}\nA gated model "
            "needs HF_TOKEN. Or name a folder or a file with --chat-template."
        ) from None


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InferenceError(f"Cannot read {path} as UTF-8 text: {error}") from None


def _json(path: Path | None) -> dict[str, Any]:
    try:
        return dict(json.loads(_text(path))) if path else {}
    except (ValueError, TypeError):
        raise InferenceError(f"{path} is not a JSON object. Download it again.") from None
