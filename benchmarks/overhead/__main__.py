"""The CPU time that a request costs beside the arithmetic. Behind a GPU, it sets the pace."""

import json
import os
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from benchmarks import wrk
from benchmarks.gpu.server import find_programs, serving
from benchmarks.rivals import Setting, rivals
from tritonup.add.config import Tensor, write_config
from tritonup.backends.served.engine.settings import GPU_BATCH_TOKENS, TASKS
from tritonup.model_processes import find_triton, processes_of
from tritonup.repository import build_release

CLIENTS, ROUNDS, SECONDS = 256, 3, 3
_BATCHES = {"embedding": 256, "text-classification": 256, "image-classification": 64}
_RAW = {"Inference-Header-Content-Length": "0"}
_ROW = "{:<44}{:>8}{:>8}{:>8}{:>12}"


def write_models(root: Path, weights: Path) -> None:
    """One instance on the CPU, with the batches and passes of a GPU."""
    for task, batch in _BATCHES.items():
        (version := root / task / "1").mkdir(parents=True)
        (weights / task).rename(version / "weights")
        settings = {"task": task, "model": "weights", "precision": "float32"}
        settings |= {"max_batch_tokens": GPU_BATCH_TOKENS}
        (version / "model.json").write_text(json.dumps(settings))
        inputs = [Tensor(name, kind, [1]) for name, kind in TASKS[task].inputs.items()]
        outputs = [Tensor(name, kind, [-1]) for name, kind in TASKS[task].outputs.items()]
        placed = ["instance_group { count: 1, kind: KIND_CPU }"]
        config = write_config("tritonup", inputs, outputs, max_batch_size=batch, more=placed)
        version.with_name("config.pbtxt").write_bytes(config)


def for_triton(texts: Iterable[str]) -> list[bytes]:
    tensor = {"name": "text", "datatype": "BYTES", "shape": [1, 1]}
    return [json.dumps({"inputs": [tensor | {"data": [text]}]}).encode() for text in texts]


def cpu_seconds(path: Path) -> float:
    """Of a process or a thread, by its folder in /proc."""
    fields = (path / "stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def costs(post: Callable[..., wrk.Load], bodies: list[bytes], paths: list[Path]) -> list[float]:
    """Microseconds a request for each path."""
    post(bodies, 1, CLIENTS)
    rounds = []
    for _ in range(ROUNDS):
        before = list(map(cpu_seconds, paths))
        count = post(bodies, SECONDS, CLIENTS).answered
        spent = zip(map(cpu_seconds, paths), before, strict=True)
        rounds.append([1e6 * (now - then) / count for now, then in spent])
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def ours(title: str, url: str, task: str, bodies: list[bytes], headers: dict[str, str]) -> None:
    triton = find_triton(os.getpid())
    assert triton
    (stub,) = (pid for pid, path in processes_of(triton).living.items() if f"/{task}/" in path)
    paths = [
        Path(f"/proc/{triton}"),
        Path(f"/proc/{stub}"),
        *Path(f"/proc/{triton}/task").iterdir(),
    ]
    post = partial(wrk.load, f"{url}/v2/models/{task}/infer", headers=headers)
    server, model, *threads = costs(post, bodies, paths)
    # Triton's busiest thread feeds the instance and writes its answers, and the two take turns.
    figures = (server, model, server + model, 1e6 / (model + max(threads)))
    print(_ROW.format(title, *map(round, figures)), flush=True)


def mosec(weights: Path, texts: dict[str, list[str]]) -> None:
    """With transformers, on the same classifier."""
    models, setting = {"transformers": str(weights)}, Setting(1, 128, 2)
    with (
        rivals("mosec", models, [setting], [{"text": "a"}], device="cpu") as found,
        found[setting].awake() as endpoint,
    ):
        post = partial(wrk.load, endpoint.outputs["httpUrl"] + endpoint.path)
        for length, some in texts.items():
            bodies = [json.dumps({"text": text}).encode() for text in some]
            total = round(sum(costs(post, bodies, _descendants(os.getpid()))))
            print(_ROW.format(f"text-classification, {length}, on mosec", "", "", total, ""))


def _descendants(pid: int) -> list[Path]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in files for child in file.read_text().split()]
    return [path for child in children for path in (Path(f"/proc/{child}"), *_descendants(child))]


def main(folder: Path) -> None:
    programs, script = find_programs(None, gpu=False), Path(__file__).with_name("weights.py")
    subprocess.run([programs.python, script, folder], check=True)
    write_models(folder / "models", folder)
    # On several cores, threads that spin while they wait for each other would count as work.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["OMP_NUM_THREADS"] = "1"
    texts = json.loads((folder / "texts.json").read_text())
    print(_ROW.format("Microseconds of CPU time a request", "Triton", "model", "both", "ceiling/s"))
    with serving(build_release(folder / "models"), programs, folder) as server:
        for task in ("embedding", "text-classification"):
            for length, some in texts.items():
                ours(f"{task}, {length}", server.http_url, task, for_triton(some), wrk.JSON)
        photos, task = [path.read_bytes() for path in folder.glob("*.jpg")], "image-classification"
        ours(f"{task}, JPEG", server.http_url, task, photos, _RAW)
    mosec(folder / "models/text-classification/1/weights", texts)


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):  # So that no server is left behind.
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
