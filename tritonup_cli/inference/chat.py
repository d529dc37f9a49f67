"""Find the chat template of a stack's model."""

import os
from pathlib import Path

from tritonup.backends.served.vllm.gguf_files import split_quantization
from tritonup.client import Signature
from tritonup.client.chat import ChatTemplate
from tritonup.errors import InferenceError, TritonupError
from tritonup.repository.model import read_engine
from tritonup.stack import Stack

_NAME_IT = "Name a Jinja file, a folder or a Hugging Face model with --chat-template."


def find_template(
    stack: Stack,
    model: str,
    signature: Signature,
    version: str,
    chosen: str | None,
    system: str | None,
) -> ChatTemplate:
    if not signature.generates_text:
        raise InferenceError(f"`{model}` is not a language model, so it takes no chat template.")
    if chosen and chosen.endswith((".jinja", ".j2")) and not Path(chosen).is_file():
        raise InferenceError(f"There is no file {chosen}. {_NAME_IT}")
    name, revision = (chosen, None) if chosen else _tokenizer(stack, model, version)
    try:
        return ChatTemplate.load(name, revision=revision, system=system)
    except InferenceError:
        # The server's token opens a gated model. It takes a call of Pulumi, so it comes second.
        if Path(name).exists() or not (token := _stack_token(stack)):
            raise
    return ChatTemplate.load(name, revision=revision, system=system, token=token)


def _tokenizer(stack: Stack, model: str, version: str) -> tuple[str, str | None]:
    """No route of a server tells it, so it comes from the project's own `model.json`."""
    folder = stack.project.root / stack.settings().model_repository.expanduser() / model
    files = [path for path in folder.glob("*/model.json") if path.parent.name.isdecimal()]
    files = [path for path in files if version in ("", path.parent.name)]
    if not files:
        raise InferenceError(f"No model.json in {folder} names the model's tokenizer. {_NAME_IT}")
    path = max(files, key=lambda file: int(file.parent.name))
    engine = read_engine(path)
    name = engine.get("tokenizer") or engine.get("model")
    if not isinstance(name, str):
        raise InferenceError(f"{path} names no model. {_NAME_IT}")
    if (path.parent / split_quantization(name)[0]).exists():
        return os.fspath(path.parent / name), None
    own = None if engine.get("tokenizer") else engine.get("revision")
    return name, engine.get("tokenizer_revision") or own


def _stack_token(stack: Stack) -> str:
    try:
        return stack.pulumi("config", "get", "--path", "env.HF_TOKEN", doing="read it").strip()
    except TritonupError:
        return ""
