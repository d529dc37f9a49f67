"""Prove a deployment: a real inference on each model that clients call."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from tritonclient.utils import triton_to_np_dtype

from tritonup.client import Client, Signature, TensorSpec
from tritonup.client.values import to_json, to_tensors
from tritonup.errors import DeployError, InferenceError
from tritonup.repository import Model, Release
from tritonup.repository.sample import SAMPLE, Sample, read_sample

_TEXT = "This is a good day to"
_ONE_STEP_SEQUENCE = {"sequence_id": 2**31 - 1, "sequence_start": True, "sequence_end": True}
_MOST_SHOWN = 200


@dataclass(frozen=True)
class Answer:
    """One request and its response, short enough to print."""

    model: str
    request: str
    response: str


def prove(client: Client, release: Release) -> list[Answer]:
    """Ask each entry point; an ensemble proves its members. Raises `DeployError` on a failure."""
    return [_prove_model(client, model) for model in release.entry_points]


def _prove_model(client: Client, model: Model) -> Answer:
    sample = read_sample(model.folder)
    try:
        signature = client.signature(model.name)
        request = sample or _derived_sample(signature)
        response = _ask(client, model.name, signature, request)
    except InferenceError as error:
        advice = (
            f"The request was {model.folder / SAMPLE}."
            if sample
            else "The request was made up from its config. If the model needs realistic input, "
            f'write {model.folder / SAMPLE}, such as {{"inputs": {{"NAME": [1, 2]}}}}.'
        )
        raise DeployError(f"`{model.name}` did not answer a request. {error}\n{advice}") from None
    return Answer(model.name, _short(request.inputs), _short(response))


def _ask(client: Client, name: str, signature: Signature, sample: Sample) -> Any:
    parameters = (_ONE_STEP_SEQUENCE if signature.stateful else {}) | sample.parameters
    if signature.generates_text and set(sample.inputs) == {"text_input"}:
        prompt = str(np.ravel(sample.inputs["text_input"])[0])
        sampling = {"max_tokens": 24, "temperature": 0} | parameters
        return {"text_output": "".join(client.generate(name, prompt, parameters=sampling))}
    tensors = to_tensors(signature, sample.inputs)
    if signature.decoupled:
        flat = to_json({key: array.ravel() for key, array in tensors.items()})
        return list(client.stream(name, flat | parameters))
    outputs = client.infer(name, tensors, parameters=parameters)
    return to_json({key: _head(array) for key, array in outputs.items()})


def _derived_sample(signature: Signature) -> Sample:
    return Sample({spec.name: _filler(spec) for spec in signature.required_inputs}, {})


def _filler(spec: TensorSpec) -> Any:
    shape = [1 if size == -1 else size for size in spec.shape]
    if spec.datatype == "BYTES":
        return np.full(shape, _TEXT, dtype=object).tolist()
    # Ones, because a mask of zeros hides everything and zero is a poor divisor.
    return np.ones(shape, dtype=triton_to_np_dtype(spec.datatype)).tolist()


def _head(array: Any) -> Any:
    return array if math.prod(array.shape) <= _MOST_SHOWN else array.ravel()[:_MOST_SHOWN]


def _short(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=lambda raw: f"<{len(raw)} bytes>")
    return text if len(text) <= _MOST_SHOWN else text[: _MOST_SHOWN - 1] + "…"
