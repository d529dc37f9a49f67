"""The header of a GGUF model, which holds its chat template, without the weights behind it."""

from functools import partial
from pathlib import Path

import requests

from tritonup.backends.served.vllm import gguf_files, gguf_header
from tritonup.errors import InferenceError

_SECONDS = 30


def find_header(name: str, revision: str | None, token: str | None) -> gguf_header.Header | None:
    """`None` if the name is not that of a GGUF model."""
    remote = gguf_files.on_hub(name)
    try:
        paths = gguf_files.on_disk(name) or (remote.cached(revision) if remote else [])
        if paths:
            return _from_file(paths[0])
        return _from_hub(remote, revision, token) if remote else None
    except Exception as error:  # The Hub client's errors change with its HTTP library.
        reason = str(error).strip().partition("\n")[0]
        gated = "A gated model needs HF_TOKEN. " if remote else ""
        raise InferenceError(
            f"Could not read the chat template of {name}: {reason}\n{gated}Another template can "
            "be named with --chat-template."
        ) from None


def _from_file(path: Path) -> gguf_header.Header | None:
    with path.open("rb") as stream:
        is_gguf = path.suffix == ".gguf" or stream.peek().startswith(b"GGUF")
        return gguf_header.read(stream.read) if is_gguf else None


def _from_hub(
    remote: gguf_files.OnHub, revision: str | None, token: str | None
) -> gguf_header.Header:
    """Hangs up once the header has come."""
    from huggingface_hub import hf_hub_url  # Slow to import.
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    url = hf_hub_url(remote.repository, remote.names(revision, token)[0], revision=revision)
    headers = build_hf_headers(token=token)
    with requests.get(url, headers=headers, stream=True, timeout=_SECONDS) as response:
        response.raise_for_status()
        return gguf_header.read(partial(response.raw.read, decode_content=True))
