"""Prove a deployment: a real inference on each model that clients call."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.grpc.model_config_pb2 import ModelConfig
from tritonclient.utils import triton_to_np_dtype

from tritonup.app.source import SAMPLES, sample_folders
from tritonup.client import Client, HttpClient, Signature, Tensors, TensorSpec
from tritonup.client.values import one_step_sequence, to_json, to_tensors
from tritonup.errors import DeployError, InferenceError, suggest
from tritonup.repository import Model, Release
from tritonup.repository.findings import quoted
from tritonup.repository.sample import SAMPLE, Sample, read_sample

_TEXT = "This is a good day to"
_MOST_SHOWN = 200


@dataclass(frozen=True)
class Answer:
    """One request and its response, short enough to print."""

    model: str
    request: str
    response: str


def prove(
    client: Client, release: Release, *, only: Collection[str] | None = None, compare: bool = True
) -> list[Answer]:
    """Ask each entry point, and each member that has a sample. Raises `DeployError`.

    `only` names the models that have changed: those that use them are asked, and no others.
    `compare` holds the answers against a sample's expected outputs. Of an app, every bound model
    is asked, and the answers tell which those are.
    """
    if release.app:
        assert isinstance(client, HttpClient)
        return [_prove_model(client, model, compare) for model in bound_models(client, release.app)]
    affected = {model.name for model in release.models} if only is None else set(only)
    for model in release.models:  # Members come first.
        if affected.intersection(model.members):
            affected.add(model.name)
    asked = {model.name for model in release.entry_points}
    if isinstance(client, HttpClient):  # SageMaker routes to neither members nor older versions.
        asked |= {model.name for model in release.models if (model.folder / SAMPLE).is_file()}
    return [
        _prove_model(client, model, compare)
        for model in release.models
        if model.name in affected & asked
    ]


def bound_models(client: HttpClient, script: Path) -> list[Model]:
    """The models that a running app has bound, each with the folder of its sample."""
    try:
        names = client.models()
    except InferenceError as error:
        raise DeployError(f"The app did not list its models. {error}") from None
    if not names:
        raise DeployError(f"{script} serves no model. `tritonup logs` may say why.")
    samples = sample_folders(script)
    for name in sorted(samples.keys() - names):
        raise DeployError(
            f"{samples[name]} is named after no model. The script binds {quoted(names)}."
            f"{suggest(name, names) or ' Rename or remove it.'}"
        )
    if len(names) == 1:
        samples.setdefault(names[0], script.parent)
    elif script.with_name(SAMPLE).is_file():
        raise DeployError(
            f"The script binds {quoted(names)}, so {script.with_name(SAMPLE)} is ambiguous. "
            f"Move it to {script.parent / SAMPLES / 'MODEL' / SAMPLE}."
        )
    folders = {name: samples.get(name, script.parent / SAMPLES / name) for name in names}
    return [Model(name, folders[name], ModelConfig(), "python", (), (), ()) for name in names]


def _prove_model(client: Client, model: Model, compare: bool) -> Answer:
    sample = read_sample(model.folder)
    asking = f"`{model.name}`"
    try:
        signature = client.signature(model.name)
        request = sample or derived_sample(signature)
        response = _ask(client, model.name, signature, request)
        if isinstance(client, HttpClient):
            for version in _served_versions(model)[:-1]:
                asking = f"Version {version} of `{model.name}`"
                _ask(client, model.name, signature, request, str(version))
    except InferenceError as error:
        advice = (
            f"The request was {model.folder / SAMPLE}."
            if sample
            else "The request was made up from its config. If the model needs realistic input, "
            f'write {model.folder / SAMPLE}, such as {{"inputs": {{"NAME": [1, 2]}}}}. For an '
            'image or other bytes, the value is {"b64": "THE FILE IN BASE64"}.'
        )
        raise DeployError(f"{asking} did not answer a request. {error}\n{advice}") from None
    if sample and compare:
        _compare(model, sample, response)
    shown = [to_json({key: _head(array) for key, array in one.items()}) for one in response]
    return Answer(
        model.name, _short(request.inputs), _short(shown[0] if len(shown) == 1 else shown)
    )


def _served_versions(model: Model) -> list[int]:
    policy, versions = model.config.version_policy, sorted(model.versions)
    if policy.HasField("specific"):
        return [version for version in versions if version in policy.specific.versions]
    return versions if policy.HasField("all") else versions[-(policy.latest.num_versions or 1) :]


def _compare(model: Model, sample: Sample, responses: list[Tensors]) -> None:
    for name, value in sample.outputs.items():
        expected = np.ravel(np.array(value, dtype=object)).tolist()
        got = [item for one in responses if name in one for item in one[name].ravel().tolist()]
        if len(got) != len(expected) or not all(
            _agree(a, b, sample.tolerance) for a, b in zip(got, expected, strict=True)
        ):
            raise DeployError(
                f"`{model.name}` answered {_short(to_json({name: np.array(got, dtype=object)}))}, "
                f"and {model.folder / SAMPLE} expects {_short(value)}. Fix the model, or the "
                "sample's `outputs` or `tolerance`."
            )


def _agree(got: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(got, float) and isinstance(expected, int | float):
        return math.isclose(got, expected, rel_tol=tolerance, abs_tol=tolerance)
    got, expected = (item.encode() if isinstance(item, str) else item for item in (got, expected))
    return bool(got == expected)


def _ask(
    client: Client, name: str, signature: Signature, sample: Sample, version: str = ""
) -> list[Tensors]:
    parameters = one_step_sequence(signature) | sample.parameters
    if signature.generates_text and set(sample.inputs) == {"text_input"}:
        prompt = str(np.ravel(sample.inputs["text_input"])[0])
        sampling = {"max_tokens": 24, "temperature": 0} | parameters
        text = "".join(client.generate(name, prompt, version=version, parameters=sampling))
        return [{"text_output": np.array(text, dtype=object)}]
    tensors = to_tensors(signature, sample.inputs)
    if signature.decoupled:
        flat = to_json({key: array.ravel() for key, array in tensors.items()})
        events = client.stream(name, flat | parameters, version=version)
        return [{key: np.array(item, dtype=object) for key, item in e.items()} for e in events]
    return [client.infer(name, tensors, version=version, parameters=parameters)]


def derived_sample(signature: Signature) -> Sample:
    """A request made up from the model's tensors."""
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
