"""The same answers on the GPU as on the CPU, in the memory that the preview predicted."""

import json
import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import requests

from benchmarks.gpu import kit, memory
from benchmarks.gpu.inputs import inputs_for
from benchmarks.gpu.repository import ON_CPU, write_repository
from benchmarks.gpu.server import Programs, Server, find_programs, serving
from benchmarks.verdict import note
from benchmarks.workloads import stories
from tests.tritonup.backends.support.calls import floats, generate, infer, strings, together
from tritonup.ops.figures import Reading
from tritonup.repository import Release, build_release
from tritonup.sizing.fit import predicted_bytes

# As a share of how far the answers to different inputs are from their mean. Tensor models run in
# float32 on both sides, tasks in float16 on the GPU, and language models in bfloat16.
_TOLERANCES = {"pytorch": 0.01, "onnxruntime": 0.01, "torch-export": 0.01, "vllm": 0.25}
_TASK_TOLERANCE = 0.05
_MEMORY_TOLERANCE = 0.2
_COMPARED, _FULL = 16, 256
# The last two are read in several steps, and outgrow their first place in the cache.
_PROMPTS = [*(prompt for prompt, _ in stories(14)), "one two " * 60, "tick tock " * 330]


class Check(NamedTuple):
    subject: str
    finding: str
    passed: bool | None
    """None if it could not be run here."""


def check_all(folder: Path, unpacked: Path | None, *, rehearse: bool) -> bool:
    if not rehearse and not shutil.which("nvidia-smi"):
        raise SystemExit("This computer has no `nvidia-smi`. Without a GPU, add --rehearse.")
    programs = find_programs(unpacked, gpu=not rehearse)
    started, passed = time.monotonic(), True
    release, absent = _release(folder, unpacked, programs, rehearse=rehearse)
    note(f"the weights took {time.monotonic() - started:.0f} s")
    with serving(release, programs, folder) as server:
        note(f"the models are loaded after {time.monotonic() - started:.0f} s")
        models = [name for name in release.selected if f"{name}{ON_CPU}" in release.selected]
        parts = [absent, (_compare(server, name) for name in models)]
        parts += [] if rehearse else [_on_the_gpu(server, release, models, programs)]
        for check in (check for part in parts for check in part):
            verdict = {True: "ok", False: "FAILED", None: "not run"}[check.passed]
            print(f"{verdict:8}{check.subject:32}{check.finding}", flush=True)
            passed &= check.passed is not False
    return passed


def _release(
    folder: Path, unpacked: Path | None, programs: Programs, *, rehearse: bool
) -> tuple[Release, list[Check]]:
    sources = (unpacked or folder) / "shapes"
    if not unpacked:
        kit.fetch_shapes(sources)
    script = [programs.python, Path(__file__).with_name("weights.py"), sources]
    counts = json.loads(subprocess.check_output([*script, "small" if rehearse else "real"]))
    absent = []
    if subprocess.run([programs.python, "-c", "import av"], capture_output=True).returncode:
        del counts["speech-to-text"]
        absent.append(Check("speech-to-text", "this Python has no PyAV", None))
    write_repository(folder / "models", sources, counts, rehearse=rehearse)
    return build_release(folder / "models"), absent


def _compare(server: Server, model: str) -> Check:
    got, expected = (_answers(server, model, name) for name in (model, model + ON_CPU))
    subject = f"{model} answers"
    for failure in (one for one in (got, expected) if isinstance(one, str)):
        return Check(subject, failure[:600], False)
    if model == "speech-to-text":  # A close choice of token can go either way.
        same = sum(one == other for one, other in zip(got, expected, strict=True))
        return Check(subject, f"{same} of {len(got)} texts are the same", same >= len(got) * 0.75)
    spread = np.abs(expected - np.mean(expected, 0)).max()
    apart = float(np.abs(np.subtract(got, expected)).max() / spread)
    allowed = _TOLERANCES.get(model, _TASK_TOLERANCE)
    finding = f"at most {apart:.2g} of their spread from the CPU's; {allowed} is allowed"
    return Check(subject, finding, apart <= allowed)


def _answers(server: Server, kind: str, model: str, count: int = _COMPARED) -> Any:
    """A row for each input, or the error's text."""
    if kind != "vllm":
        answer = infer(server, model, inputs_for(kind, count))
        return answer if isinstance(answer, str) else answer[max(answer)]  # `probs`, not `label`.
    # Both sides are steered to the same tokens, and logprobs come from before the steering.
    steered = json.dumps({"allowed_token_ids": [260], "max_tokens": 12, "logprobs": 0})
    given = {"sampling_parameters": steered, "return_logprobs": True}
    answers = together(lambda prompt: generate(server, model, prompt, **given), _PROMPTS)
    for failed in (answer for answer in answers if "error" in answer):
        return failed["error"]
    return [[step["260"]["logprob"] for step in json.loads(a["logprobs"])] for a in answers]


def _on_the_gpu(
    server: Server, release: Release, models: list[str], programs: Programs
) -> Iterator[Check]:
    name, size = memory.card()
    gpus = Reading.parse(requests.get(server.metrics_url, timeout=30).text, 0).gpus
    yield Check(
        "Triton's GPU metrics", f"{name}: {', '.join(map(str, gpus)) or 'none'}", bool(gpus)
    )
    too_much = infer(server, "greedy", {"input": floats([2 * size / memory.MIB])})
    yield _recovers("pytorch", too_much, infer(server, "greedy", {"input": floats([1])}))
    long = {"text": strings([["a long text " * 200]] * _FULL)}
    with memory.filled(programs.python):
        squeezed = infer(server, "text-classification", long)
    # The engine halves a batch that does not fit, so it may well answer.
    yield _recovers("engine", squeezed, infer(server, "text-classification", long), may_answer=True)
    for model in models:  # Full batches, for each instance.
        together(lambda _, model=model: _answers(server, model, model, _FULL), range(4))
    used, predicted = memory.used_by_model(), predicted_bytes(release, size)
    log = server.log.read_text(errors="replace")
    for model in models:
        yield _memory(model, used[model], predicted[model], f"{model} asks for a GPU" in log)


def _recovers(subject: str, failure: Any, afterwards: Any, *, may_answer: bool = False) -> Check:
    refused = isinstance(failure, str)
    told = "out of memory" in failure if refused else may_answer
    first = failure.strip().splitlines()[-1][:80] if refused else "it answered in smaller passes"
    works = not isinstance(afterwards, str)
    then = "the next request works" if works else afterwards[:200]
    return Check(f"{subject} out of memory", f"{first}; {then}", told and works)


def _memory(model: str, used: int, predicted: int, fell_back: bool) -> Check:
    if fell_back:
        return Check(f"{model} memory", "this Python's build of it has no CUDA", None)
    finding = f"{used / memory.MIB:.0f} MiB used, and {predicted / memory.MIB:.0f} predicted"
    # A language model's figure is the share that it may fill, and only vLLM fills it at once.
    least = 1 if model == "vllm" else predicted * (1 - _MEMORY_TOLERANCE)
    return Check(f"{model} memory", finding, least <= used <= predicted * (1 + _MEMORY_TOLERANCE))
