"""Which of OpenAI's routes a model answers, as far as its config tells."""

from typing import Any

# The front goes by the tensors of the loaded model, and these are the outputs that it looks for.
_BY_OUTPUT = {
    "text_output": "chat/completions",
    "embedding": "embeddings",
    "score": "rerank",
    "text": "audio/transcriptions",
}


def route_of(backend: str, config: Any) -> str | None:
    """The path after `/v1/`. `config` is a `ModelConfig`, which may leave its tensors open."""
    outputs = {"text_output"} if backend == "vllm" else {tensor.name for tensor in config.output}
    return next((route for output, route in _BY_OUTPUT.items() if output in outputs), None)
