"""The tensors of NVIDIA's vLLM backend, and one request's exchange in them."""

import json
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from . import strict
from .generation import Generation, Language
from .params import BadRequest, parse

# What a client gets by setting `return_<name>`: its type and dims.
_EXTRAS = {
    "finish_reason": ("TYPE_STRING", [-1]),
    "cumulative_logprob": ("TYPE_FP32", [-1]),
    "logprobs": ("TYPE_STRING", [-1]),
    "num_input_tokens": ("TYPE_UINT32", [1]),
    "num_output_tokens": ("TYPE_UINT32", [-1]),
}
_SWITCHES = ["stream", "exclude_input_in_output", *(f"return_{name}" for name in _EXTRAS)]
INPUTS: list[dict[str, Any]] = [
    {"name": "text_input", "data_type": "TYPE_STRING", "dims": [1]},
    {"name": "image", "data_type": "TYPE_STRING", "dims": [-1], "optional": True},
    {"name": "sampling_parameters", "data_type": "TYPE_STRING", "dims": [1], "optional": True},
    *({"name": n, "data_type": "TYPE_BOOL", "dims": [1], "optional": True} for n in _SWITCHES),
]
OUTPUTS: list[dict[str, Any]] = [
    {"name": name, "data_type": data_type, "dims": dims}
    for name, (data_type, dims) in {"text_output": ("TYPE_STRING", [-1]), **_EXTRAS}.items()
]


class Exchange:
    """A request, from the time it is understood until its last response."""

    def __init__(self, request: Any, sender: Any, language: Language) -> None:
        self.sender = sender
        self.strict = strict.is_asked(request.parameters())
        given = {
            tensor.name(): values.flat[0]
            for tensor in request.inputs()
            if (values := tensor.as_numpy()).size
        }
        if "image" in given:
            raise BadRequest("The portable engine reads text only. Send no image.")
        self._stream = bool(given.get("stream", False))
        echo = not given.get("exclude_input_in_output", self._stream)
        if echo and self._stream:
            raise BadRequest("A stream cannot echo the prompt. Drop exclude_input_in_output.")
        self._extras = [name for name in _EXTRAS if given.get(f"return_{name}")]
        has_own = "sampling_parameters" in given
        if self.strict and not has_own:
            raise BadRequest(f"With {strict.SWITCH}, send the input sampling_parameters.")
        parameters = _text(given, "sampling_parameters") if has_own else request.parameters()
        sampling = parse(parameters, language.vocabulary)
        if self.strict:
            strict.check(parameters, sampling)
        text = _text(given, "text_input")
        prompt = language.tokenize(text, sampling)
        self.prompt_tokens = len(prompt)
        self.generations = [Generation(language, prompt, sampling, n) for n in range(sampling.n)]
        for generation in self.generations:
            generation.limit_comes_first = self.strict
        self.structure = sampling.structure
        self._echo = text if echo else ""

    def respond(self) -> bool:
        """Send whatever is due, and say whether that was the last of it."""
        for generation in self.generations:
            if generation.error is not None:
                raise generation.error
        done = all(generation.done for generation in self.generations)
        if done:
            self.sender.send(self._response(), flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        elif self._stream and any(generation.unreported for generation in self.generations):
            self.sender.send(self._response())
        return done

    def _response(self) -> Any:
        news = [generation.report() for generation in self.generations]
        arrays = {"text_output": _strings([self._echo + each.text for each in news])}
        for name in self._extras:
            if name == "finish_reason":  # "None" until the end, as NVIDIA's backend has it.
                arrays[name] = _strings([str(each.finish_reason) for each in self.generations])
            elif name == "cumulative_logprob":  # NaN unless `logprobs` is set, likewise.
                sums = [each.cumulative_logprob for each in self.generations]
                known = news[0].logprobs is not None
                arrays[name] = np.array(sums if known else [np.nan] * len(sums), dtype=np.float32)
            elif name == "logprobs":
                arrays[name] = _strings([json.dumps(each.logprobs) for each in news])
            elif name == "num_input_tokens":
                count = np.array(self.prompt_tokens, dtype=np.uint32)
                arrays[name] = count if self.strict else count[None]  # NVIDIA's has no dimension.
            else:
                arrays[name] = np.array([each.tokens for each in news], dtype=np.uint32)
        return pb_utils.InferenceResponse([pb_utils.Tensor(*item) for item in arrays.items()])


def fail(sender: Any, message: str, code: Any) -> None:
    response = pb_utils.InferenceResponse(error=pb_utils.TritonError(message, code))
    sender.send(response, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


def _text(given: dict[str, Any], name: str) -> str:
    try:
        return bytes(given[name]).decode()
    except UnicodeDecodeError as error:
        raise BadRequest(f"{name} is not UTF-8 ({error}). Encode it as UTF-8.") from None


def _strings(texts: list[str]) -> Any:
    return np.array([text.encode() for text in texts], dtype=object)
