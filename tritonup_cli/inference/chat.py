"""Find the chat template of a model, in its project or else at its server."""

import os
from pathlib import Path
from urllib.parse import quote

from tritonup.backends.served.vllm.gguf_files import split_quantization
from tritonup.client import Client, HttpClient, Signature
from tritonup.client.chat import ChatTemplate
from tritonup.client.errors import RefusedError
from tritonup.errors import InferenceError, TritonupError
from tritonup.repository.model import read_engine
from tritonup.stack import Stack

_NAME_IT = "Name a Jinja file, a folder or a Hugging Face model with --chat-template."


def find_template(
    stack: Stack | Client,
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
    if not isinstance(stack, Stack):
        if chosen:
            return ChatTemplate.load(chosen, system=system)
        return _served_template(stack, model, version, system)
    name, revision = (chosen, None) if chosen else _tokenizer(stack, model, version)
    try:
        return ChatTemplate.load(name, revision=revision, system=system)
    except InferenceError:
        # The server's token opens a gated model. It takes a call of Pulumi, so it comes second.
        if Path(name).exists() or not (token := _stack_token(stack)):
            raise
    return ChatTemplate.load(name, revision=revision, system=system, token=token)


def _served_template(client: Client, model: str, version: str, system: str | None) -> ChatTemplate:
    """The OpenAI front has it, for the newest version."""
    if version or not isinstance(client, HttpClient):
        raise InferenceError(f"The server tells only the newest version's template. {_NAME_IT}")
    try:
        given = client.get_json(f"/v1/models/{quote(model, safe='')}?include=chat_template")
    except RefusedError as error:
        if error.status not in (400, 403, 404):
            raise
        raise InferenceError(
            f"Only the OpenAI front tells a chat template, and none answers at this URL. {_NAME_IT}"
        ) from None
    try:
        fields = given["chat_template"]
        return ChatTemplate(
            source=str(fields["source"]),
            tokens={str(name): str(text) for name, text in fields["tokens"].items()},
            server_adds_bos=bool(fields["server_adds_bos"]),
            system=system,
        )
    except (KeyError, TypeError, AttributeError):
        raise InferenceError(f"The server has no chat template for `{model}`. {_NAME_IT}") from None


def _tokenizer(stack: Stack, model: str, version: str) -> tuple[str, str | None]:
    """From the project's own `model.json`, since not every server has a route that tells it."""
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
