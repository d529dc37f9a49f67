"""What `check` predicts of a language model's memory, against the real Triton's, on Linux.

Run `.venv/bin/python -m benchmarks.memory`. It exits with 1 if a figure is off by over a fifth.
"""

import argparse
import json
import re
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import memory_models as models
from tests.rig import downloads
from tests.support.gguf_writer import Type
from tests.support.triton import Served, serve
from tests.tritonup.backends.support.calls import generate
from tests.tritonup.check.support.build import write
from tritonup.check import check_repository
from tritonup.settings import parse_settings
from tritonup.sizing.hardware import GIB
from tritonup.targets.local.process import processes

_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_CASES = ("smollm:Q4_0", "smollm:Q8_0", "smollm:bfloat16", "smollm:Q8_0:float32")
_CASES += ("qwen2:Q8_0", "qwen2:bfloat16", "qwen2:bfloat16:float32", "llama:Q4_0")
_TOKENS = 256
_TOLERANCE = 0.2


def write_model(folder: Path, case: str) -> None:
    """`case` names the model, the form of its file, and any `dtype` that model.json asks for."""
    family, form, dtype, *_ = *case.split(":"), "auto"
    snapshot = downloads.snapshot(_SMOLLM)
    config: Any = models.RANDOM.get(family) or json.loads((snapshot / "config.json").read_bytes())
    random = family in models.RANDOM
    weights = models.random_weights(config) if random else models.trained_weights(snapshot)
    name = "weights" if form == "bfloat16" else "model.gguf"
    if form == "bfloat16":
        models.write_checkpoint(folder / "1" / name, config, weights, snapshot)
    else:
        models.write_gguf(folder / "1" / name, config, weights, snapshot, Type[form])
    engine = json.dumps({"model": name, "dtype": dtype, "max_model_len": _TOKENS})
    write(folder, {"config.pbtxt": 'backend: "vllm"', "1/model.json": engine})


def resident(served: Served, field: str) -> int:
    """The sum over Triton and the model's process."""
    running = processes(served.log.parent.name)
    texts = (Path(f"/proc/{process.pid}/status").read_text() for process in running)
    return sum(
        int(size) * 1024 for text in texts for size in re.findall(rf"{field}:\s+(\d+)", text)
    )


def compare(case: str) -> bool:
    with tempfile.TemporaryDirectory() as root:
        write_model(Path(root, "m"), case)
        (predicted,) = check_repository(Path(root), parse_settings({"target": "local"})).on_cpu
        with serve(root) as served:
            loading, loaded = resident(served, "VmHWM"), resident(served, "VmRSS")
            answer = generate(served, "m", " one" * (_TOKENS - 8), max_tokens=4)
            if "text_output" not in answer:
                raise SystemExit(f"{case} did not answer: {answer}")
            answering = resident(served, "VmHWM")
    one = predicted.footprint
    pairs = {
        "loaded": (one.loaded, loaded),
        "peak while loading": (one.loading, loading),
        "peak with a request": (max(one.loading, one.enough), answering),
    }
    figures = (
        f"{key} {a / GIB:.2f} / {b / GIB:.2f} ({a / b:.2f})" for key, (a, b) in pairs.items()
    )
    saved = one.language.shape.weight_bytes / GIB
    print(
        f"{case}, {saved:.2f} GiB, {one.weight_bytes} bytes a weight: {', '.join(figures)}",
        flush=True,
    )
    return all(abs(a / b - 1) <= _TOLERANCE for a, b in pairs.values())


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default {', '.join(_CASES)}")
    cases = parser.parse_args().cases or _CASES
    if unknown := [case for case in cases if case not in _CASES]:
        parser.error(f"there is no case {unknown[0]}; choose from {', '.join(_CASES)}")
    for ending in (signal.SIGTERM, signal.SIGHUP):  # So that no server is left behind.
        signal.signal(ending, signal.default_int_handler)
    print("Resident memory in GiB, as predicted / measured (their ratio):")
    met = [compare(case) for case in cases]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
