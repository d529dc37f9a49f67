"""A batch that the GPU has no room for fails with a clear error, and the next one works."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.gpu import memory
from benchmarks.gpu.checks import wide_models
from benchmarks.gpu.checks.answers import logprobs
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.table import NotRun, Verdict
from benchmarks.gpu.inputs import WIDTH
from benchmarks.gpu.repository import LANGUAGE, TENSOR_FILES, WIDE_DECODER, WIDE_ENCODER

MODELS = {**{name: name for name in TENSOR_FILES}, "engine": WIDE_ENCODER, LANGUAGE: WIDE_DECODER}
"""By the name of its row. All of the engine's tasks but the tensor models fail in one place."""
# Our words, torch's and ONNX Runtime's. For a CPU, torch says that it can't allocate memory.
_CLEAR = re.compile(r"[^].:\n]*(out of memory|allocate memory)[^.:\n]*")
_TOO_LONG = 4096  # A row of the tensor models then takes a petabyte.


def recovers(deployment: Deployment, model: str) -> Verdict:
    if model == WIDE_DECODER and LANGUAGE in deployment.native:
        raise NotRun("vLLM itself serves here, and it reserves its memory when it starts")
    deployment.require(model)
    if deployment.why_on_cpu(model) and not deployment.rehearsal:
        raise NotRun("it runs on the CPU")
    length = _TOO_LONG if model in TENSOR_FILES else _too_many_tokens(deployment, model)
    before = _ask(deployment, model, 2)
    failure = _outcome(lambda: _ask(deployment, model, length))
    passed, finding = judge(before, failure, _outcome(lambda: _ask(deployment, model, 2)))
    return passed, "with the CPU's memory: " * deployment.rehearsal + finding


def judge(before: Any, failure: Any, afterwards: Any) -> Verdict:
    """Each is an answer or an exception. The first and the last are to the same request."""
    if not isinstance(failure, Exception):
        return False, "it answered a request that cannot fit"
    if not (told := _CLEAR.search(str(failure))):
        return False, f"the error does not say that memory ran out: {failure}"
    said = f'"{told[0].strip()}"'
    if isinstance(afterwards, Exception):
        return False, f"{said}, and the next request failed too: {afterwards}"
    if not np.allclose(afterwards, before, rtol=1e-3, atol=1e-6):
        return False, f"{said}, and the next request got another answer than before"
    return True, f"{said}, and the next request works"


def _too_many_tokens(deployment: Deployment, model: str) -> int:
    """So many that one tensor is twice the memory, and is refused without any being taken."""
    if deployment.rehearsal:
        if not (size := memory.look(deployment).most_of_ram):
            raise NotRun("this Linux grants any request for memory, and then kills a process")
    else:
        size = memory.card_bytes(deployment)
    width = wide_models.ENCODER_WIDTH if model == WIDE_ENCODER else wide_models.DECODER_WIDTH
    return min(size // width, wide_models.LONGEST - 2)


def _ask(deployment: Deployment, model: str, length: int) -> Any:
    if model in TENSOR_FILES:
        return deployment.infer(model, {"x": np.ones((1, length, WIDTH), np.float32)})["output"]
    if model == WIDE_DECODER:
        return logprobs(deployment, model, "a " * length, [wide_models.WORDS.index("b")])
    return deployment.infer(model, {"text": np.array([["a " * length]], object)})["embedding"]


def _outcome(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except Exception as error:
        return error
