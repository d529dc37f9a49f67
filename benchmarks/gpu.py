"""Check the example models on this computer's GPU: their answers, and that the GPU makes them.

Exits with 1 if a check fails.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import requests

from benchmarks.workloads import reviews, stories
from tests.support.environment import CHECKOUT
from tests.support.triton import Served, serve
from tests.tritonup.backends.support.calls import floats, generate, infer, strings, together
from tritonup.ops.figures import Reading
from tritonup.targets.local.runtime import has_gpu

_MODELS = ["linear_regression_model", "sentiment", "smollm"]
_TEXTS = [*reviews(61), "", "Très BIEN! 素晴らしい 🙂", "Neither good nor bad, and long. " * 90]
# The last two are read in several steps, and outgrow their first place in the cache.
_PROMPTS = [*stories(30), ("one two " * 60, 40), ("tick tock " * 330, 40)]
_PAUSE_SECONDS = 2  # A GPU reports its use over up to a second.


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--llama", action="store_true", help="llama-3.2 too, which needs HF_TOKEN")
    models = _MODELS + ["llama-3.2"] * parser.parse_args().llama
    if not has_gpu():
        parser.error("this computer has no NVIDIA GPU that `nvidia-smi -L` lists")
    with tempfile.TemporaryDirectory() as folder:
        repository = shutil.copytree(CHECKOUT / "model_repository", Path(folder, "models"))
        with serve(repository, models) as served:
            python, passed = served.python, _on_the_gpu(served, models)
            asked = {"sentiment": _TEXTS, "language": {}}
            probs = together(partial(_classify, served), _TEXTS)
            line = _line(served)
            for name in models[2:]:
                source = json.loads((repository / name / "1/model.json").read_text())["model"]
                asked["language"][source] = together(partial(_sample, served, name), _PROMPTS)
        # Only now, so that the references have the GPU's memory to themselves.
        expected = _references(python, asked)
    passed &= _within("linear_regression_model against torch", line, expected["line"], 1e-5)
    passed &= _within("sentiment against transformers", probs, expected["sentiment"], 1e-4)
    for source, answers in asked["language"].items():
        ours = [value for answer in answers for value in answer["logprobs"]]
        exact, rounded = (np.array(expected[source][kind]) for kind in ("float32", "bfloat16"))
        # Rounding moves every answer, so the measure is how far it moves transformers' own.
        title = f"{source}, {len(ours)} log-probabilities, against transformers in float32"
        passed &= _within(title, ours, exact, 2 * np.abs(rounded - exact).max())
    return 0 if passed else 1


def _line(served: Served) -> float:
    return infer(served, "linear_regression_model", {"input": floats([[4]])})["output"][0][0]


def _classify(served: Served, text: str) -> list[float]:
    return infer(served, "sentiment", {"text": strings([[text]])})["probs"][0]


def _sample(served: Served, model: str, case: tuple[str, int]) -> dict[str, Any]:
    """Drawn tokens, which vary more than the likeliest ones, with the model's view of each."""
    prompt, count = case
    given = {"max_tokens": count, "seed": count, "ignore_eos": True, "logprobs": 0}
    answer = generate(served, model, prompt, return_logprobs=True, **given)
    if "error" in answer:
        raise SystemExit(f"{model} failed: {answer['error']}")
    steps = [next(iter(step.items())) for step in json.loads(answer["logprobs"])]
    return {
        "prompt": prompt,
        "tokens": [int(token) for token, _ in steps],
        "logprobs": [entry["logprob"] for _, entry in steps],
    }


def _on_the_gpu(served: Served, models: list[str]) -> bool:
    """The GPU rests until a model is asked. The line is too small for the GPU to count its work."""
    time.sleep(_PAUSE_SECONDS)
    passed = _report(f"With no requests, the GPU is {(idle := _use())}% busy", idle == 0)
    work = {"sentiment": partial(_classify, served, _TEXTS[-1])}
    work |= {name: partial(_sample, served, name, _PROMPTS[0]) for name in models[2:]}
    for name, ask in work.items():
        ask()
        time.sleep(_PAUSE_SECONDS)
        passed &= _report(f"{name} keeps it {(use := _use_during(ask))}% busy", use > 0)
    gpus = Reading.parse(requests.get(served.metrics_url, timeout=30).text, 0).gpus
    print(f"Triton's metrics show {', '.join(map(str, gpus)) or 'no GPU'}", flush=True)
    return passed


def _use_during(ask: Callable[[], Any]) -> int:
    deadline = time.monotonic() + _PAUSE_SECONDS

    def keep_asking() -> None:
        while time.monotonic() < deadline:
            ask()

    with ThreadPoolExecutor(1) as pool:
        asking, samples = pool.submit(keep_asking), [_use()]
        while not asking.done():
            samples.append(_use())
        asking.result()
    return max(samples)


def _use() -> int:
    command = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
    return max(map(int, subprocess.check_output(command, timeout=30).split()))


def _references(python: Path, asked: dict[str, Any]) -> Any:
    script = Path(__file__).parent / "peers/references.py"
    given = json.dumps(asked)
    return json.loads(subprocess.check_output([python, script], input=given, text=True))


def _within(title: str, ours: Any, expected: Any, tolerance: float) -> bool:
    apart = np.abs(np.subtract(ours, expected)).max()
    span = f"answers from {np.min(expected):.3g} to {np.max(expected):.3g}"
    line = f"{title}: at most {apart:.2g} apart, {tolerance:.2g} allowed, on {span}"
    return _report(line, bool(apart <= tolerance))


def _report(line: str, passed: bool) -> bool:
    print(line if passed else f"FAILED: {line}", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(main())
