"""Whether GGUF files hold a whole model that generates text. `add` and `check` both ask."""

import re
from collections.abc import Sequence

from tritonup.backends.served.vllm.gguf_header import Header

_ENCODERS = re.compile(r".*bert.*|t5encoder|.*-embed(ding)?")
_OTHERS = {
    "t5": "an encoder with a decoder",
    "whisper": "a speech model",
    "wavtokenizer-dec": "a speech model",
}


def why_no_model(headers: Sequence[Header]) -> tuple[str, str] | None:
    """The cause, as what is said of the file, and the fix. `headers` are those of its parts."""
    first, own_file = headers[0], "Use the model's own file."
    kind = first.text("general.type")[:40]
    if first.parts != len(headers):
        fix = "Keep the parts' own names, or join them with `llama-gguf-split --merge`."
        return f"is one of {first.parts} parts, and its name does not say so", fix
    if first.architecture == "clip" or kind not in ("", "model"):
        return f"is not a language model: its type is `{kind or 'mmproj'}`", own_file
    if not first.architecture or not any(header.tensors for header in headers):
        return "holds no weights", own_file
    return None


def other_kind(header: Header) -> str:
    """What the model is, if it does not continue a text."""
    architecture = header.architecture[:80]
    embeds = header.count("{}.pooling_type") or header.get("{}.attention.causal") is False
    if embeds or _ENCODERS.fullmatch(architecture):
        return "an embedding or reranking model"
    return _OTHERS.get(architecture, "")
