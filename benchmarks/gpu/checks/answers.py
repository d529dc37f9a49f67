"""The same answers on the GPU as on the CPU."""

import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.table import NotRun, Verdict
from benchmarks.gpu.inputs import PROMPTS, STEERED_TOKENS, inputs_for
from benchmarks.gpu.repository import LANGUAGE, ON_CPU, TENSOR_FILES

# As a share of how far the CPU's answers to different inputs are from their mean. Tensor models
# run in float32 on both sides, tasks in float16 on the GPU, and language models in bfloat16.
_TOLERANCES = dict.fromkeys(TENSOR_FILES, 0.01) | {LANGUAGE: 0.25}
_TASK_TOLERANCE = 0.05
_SAME_TEXTS = 0.75  # A close choice of token can go either way.
_COMPARED, _FULL = 16, 256


def compare(deployment: Deployment, model: str) -> Verdict:
    deployment.require(model, model + ON_CPU)
    got = answers(deployment, model)
    if (why := deployment.why_on_cpu(model)) and not deployment.rehearsal:
        return False, f"it ran on the CPU: {why}"
    expected = _ask(deployment, model + ON_CPU, inputs_for(model, _COMPARED))
    if model == "speech-to-text":
        return judge_texts(got, expected)
    return judge_numbers(got, expected, _TOLERANCES.get(model, _TASK_TOLERANCE))


def judge_numbers(got: Any, expected: Any, allowed: float) -> Verdict:
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    if got.shape != expected.shape:
        return False, f"they have the shape {got.shape}, and the CPU's have {expected.shape}"
    if not (spread := np.abs(expected - expected.mean(0)).max()) > 0:
        return False, "the CPU's answers are all alike, or no numbers, so they show nothing"
    apart = float(np.abs(got - expected).max() / spread)
    finding = f"at most {apart:.2g} of their spread from the CPU's; {allowed} is allowed"
    return apart <= allowed, finding


def judge_texts(got: Any, expected: Any) -> Verdict:
    got, expected = np.ravel(got).tolist(), np.ravel(expected).tolist()
    if len({*got, *expected}) < 2:
        raise NotRun("these weights give one text for every recording, which shows nothing")
    same = sum(one == other for one, other in zip(got, expected, strict=True))
    finding = f"{same} of {len(got)} texts are the CPU's; {_SAME_TEXTS:.0%} must be"
    return same >= len(got) * _SAME_TEXTS, finding


def answers(deployment: Deployment, model: str, count: int = _COMPARED) -> Any:
    """A row for each input."""
    if model != LANGUAGE:
        return _ask(deployment, model, inputs_for(model, count))
    with ThreadPoolExecutor(len(PROMPTS)) as pool:
        return list(pool.map(lambda prompt: logprobs(deployment, model, prompt), PROMPTS))


def full_batch(deployment: Deployment, model: str) -> None:
    answers(deployment, model, _COMPARED if deployment.rehearsal else _FULL)


def logprobs(
    deployment: Deployment, model: str, prompt: str, tokens: list[int] = STEERED_TOKENS
) -> list[float]:
    """The model is steered to repeat one token, and logprobs come from before the steering."""
    steered = {"allowed_token_ids": tokens[:1], "max_tokens": len(tokens), "logprobs": 0}
    body = {"text_input": prompt, "sampling_parameters": json.dumps(steered)}
    answer = deployment.generate(model, body | {"return_logprobs": True})
    return [step[str(tokens[0])]["logprob"] for step in json.loads(answer["logprobs"])]


def _ask(deployment: Deployment, model: str, inputs: dict[str, Any]) -> Any:
    outputs = deployment.infer(model, inputs)
    return outputs["probs"] if "probs" in outputs else next(iter(outputs.values()))
