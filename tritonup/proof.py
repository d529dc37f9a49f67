"""Prove a deployment: a real inference on each model that clients call."""

import json
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient.utils import triton_to_np_dtype

from tritonup.app.samples import misplaced_samples, sample_folder_of
from tritonup.client import Client, HttpClient, Signature, Tensors, TensorSpec
from tritonup.client.errors import TooSlowError, UndecodableError
from tritonup.client.values import one_step_sequence, to_json, to_stream_request, to_tensors
from tritonup.errors import DeployError, InferenceError, UnreachableError
from tritonup.model_config import model_config_pb2
from tritonup.remedies import remedy
from tritonup.repository import Model, Release
from tritonup.repository.findings import quoted
from tritonup.repository.sample import (
    SAMPLE,
    STREAM_IS_TEXT,
    Sample,
    how_to_write_sample,
    read_sample,
)

_TEXT = "This is a good day to"
_MOST_SHOWN = 200
_WAIVED = "was not tested, because `skipProof` names it"
_MUST_RESPOND = "A model must give one response to each request, and a stream must end."
_READ_NOTHING = "'NoneType' object has no attribute 'as_numpy'"
SEE_THE_LOG = "Triton's log says why: see `tritonup logs`."


@dataclass(frozen=True)
class Answer:
    """One request and its response, short enough to print."""

    model: str
    request: str
    response: str
    waived: bool = False
    """Whether nothing was sent, because the stack says so."""
    is_empty: bool = False
    """Whether the model answered with none of the outputs that it declares."""

    @property
    def verdict(self) -> str:
        return f"{self.model} {_WAIVED if self.waived else 'answers'}"


@dataclass(frozen=True)
class Failure:
    """Why one model did not pass, and what to do about it."""

    model: str
    cause: str
    fix: str


class ProofError(DeployError):
    """Names every model that failed. `unasked` are those left when the server had gone."""

    def __init__(
        self, failures: Sequence[Failure], answers: Sequence[Answer], unasked: Sequence[str] = ()
    ) -> None:
        self.failures, self.answers, self.unasked = failures, answers, unasked
        parts = [f"{failure.cause}\n{failure.fix}" for failure in failures]
        if len(failures) > 1:
            names = quoted((failure.model for failure in failures), len(failures))
            parts.insert(0, f"{len(failures)} models failed their test request: {names}.")
        if unasked:
            parts.append(f"The server had gone before it could be asked for {quoted(unasked)}.")
        super().__init__("\n\n".join(parts))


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
        models = bound_models(client, release.app)
    else:
        models = _to_ask(client, release, only)
    answers, failures = [], []
    for place, model in enumerate(models, 1):
        if model.name in release.waived:
            outcome = _waive(client, model)
        else:
            outcome = _prove_model(client, model, compare)
        if isinstance(outcome, Answer):
            answers.append(outcome)
            continue
        failures.append(outcome)
        if isinstance(client, HttpClient) and not _is_live(client):
            raise ProofError(failures, answers, [other.name for other in models[place:]])
    if failures:
        raise ProofError(failures, answers)
    return answers


def _to_ask(client: Client, release: Release, only: Collection[str] | None) -> list[Model]:
    asked = {model.name for model in release.entry_points}
    if isinstance(client, HttpClient):  # SageMaker routes to neither members nor older versions.
        asked |= {model.name for model in release.models if (model.folder / SAMPLE).is_file()}
    return [
        model
        for model in release.models
        if model.name in asked
        and (only is None or not release.with_parts([model.name]).isdisjoint(only))
    ]


def _is_live(client: HttpClient) -> bool:
    try:
        client.get_json("/v2")
    except InferenceError as error:
        return not isinstance(error, UnreachableError)
    return True


def bound_models(client: HttpClient, script: Path) -> list[Model]:
    """The models that a running app has bound, each with the folder of its sample."""
    try:
        names = client.models()
    except InferenceError as error:
        raise DeployError(f"The app did not list its models. {error}") from None
    if not names:
        raise DeployError(f"{script} serves no model. `tritonup logs` may say why.")
    if faults := misplaced_samples(script, names):
        raise DeployError("\n".join(map(str, faults)))
    folders = {name: sample_folder_of(script, name, names) for name in names}
    blank = model_config_pb2.ModelConfig
    return [Model(name, folders[name], blank(), "python", (), (), ()) for name in names]


def _waive(client: Client, model: Model) -> Answer | Failure:
    if isinstance(client, HttpClient) and not client.ready(model.name):
        return Failure(model.name, f"`{model.name}` is not ready.", SEE_THE_LOG)
    return Answer(model.name, "nothing", f"it {_WAIVED}", waived=True)


def _prove_model(client: Client, model: Model, compare: bool) -> Answer | Failure:
    sample, signature = read_sample(model.folder), None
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
        cause = f"{asking} did not answer a request. {error}"
        return Failure(model.name, cause, _advice(model, signature, sample, error))
    if sample and compare and (failure := _compare(model, sample, response)):
        return failure
    shown = [to_json({key: _head(array) for key, array in one.items()}) for one in response]
    got = _short(shown[0] if len(shown) == 1 else shown)
    is_empty = bool(signature.outputs) and not signature.decoupled and not any(response)
    return Answer(model.name, _short(request.inputs), got, is_empty=is_empty)


def _advice(
    model: Model, signature: Signature | None, sample: Sample | None, error: InferenceError
) -> str:
    """A sample is advised only where the request can be at fault."""
    if fix := remedy(str(error)):
        return fix
    if isinstance(error, UndecodableError):
        return f"Correct the model. {SEE_THE_LOG}"
    if not signature:
        return SEE_THE_LOG
    if isinstance(error, UnreachableError):
        is_silent = isinstance(error, TooSlowError)
        return f"{_MUST_RESPOND} {SEE_THE_LOG}" if is_silent else SEE_THE_LOG
    if not signature.inputs:
        return "Its config lists no `input`. Add each one's `name`, `data_type` and `dims`."
    if _cannot_stream(signature, sample or derived_sample(signature)):
        return STREAM_IS_TEXT
    if signature.has_text_ids and "unexpected number of string elements" in str(error):
        return (
            "Triton pads a sequence's id if it is a string, and its Python backend refuses that. "
            "Remove that `control_input`, and have the code read `request.correlation_id()`."
        )
    if _READ_NOTHING in str(error) and signature.inputs == signature.required_inputs:
        names = quoted(spec.name for spec in signature.inputs)
        return f"The code seems to read an input that the config lacks. It lists {names}."
    if sample:
        return f"The request was {model.folder / SAMPLE}. Correct the model, or that sample."
    specs = signature.required_inputs or signature.inputs
    return (
        "The request was made up from its config, and the model may need realistic input. "
        + how_to_write_sample(model.folder, ((s.name, s.datatype, s.shape) for s in specs))
    )


def _cannot_stream(signature: Signature, sample: Sample) -> bool:
    """Whether the values suit the model, and only HTTP streaming cannot carry them."""
    tensors = None
    try:
        if signature.decoupled:
            to_stream_request(signature, tensors := to_tensors(signature, sample.inputs))
    except InferenceError:
        return tensors is not None
    return False


def _served_versions(model: Model) -> list[int]:
    policy, versions = model.config.version_policy, sorted(model.versions)
    if policy.HasField("specific"):
        return [version for version in versions if version in policy.specific.versions]
    return versions if policy.HasField("all") else versions[-(policy.latest.num_versions or 1) :]


def _compare(model: Model, sample: Sample, responses: list[Tensors]) -> Failure | None:
    for name, value in sample.outputs.items():
        expected = np.ravel(np.array(value, dtype=object)).tolist()
        got = [item for one in responses if name in one for item in one[name].ravel().tolist()]
        if len(got) != len(expected) or not all(
            _agree(a, b, sample.tolerance) for a, b in zip(got, expected, strict=True)
        ):
            return Failure(
                model.name,
                f"`{model.name}` answered {_short(to_json({name: np.array(got, dtype=object)}))}, "
                f"and {model.folder / SAMPLE} expects {_short(value)}.",
                "Fix the model, or the sample's `outputs` or `tolerance`.",
            )
    return None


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
        first = np.array(sample.inputs["text_input"], dtype=object).ravel()[:1]
        prompt = "".join(
            t.decode(errors="replace") if isinstance(t, bytes) else str(t) for t in first
        )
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
