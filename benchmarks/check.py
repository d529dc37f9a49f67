"""How `tritonup check` and hashing scale: `.venv/bin/python -m benchmarks.check`, on Linux."""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from tests.tritonup.check.support.build import ensemble, python_model, step, tensor, write
from tritonup.check import check_repository

_RUNS = 5
_CHECKOUT = Path(__file__).parents[1]
_TORCHSCRIPT = _CHECKOUT / "model_repository/linear_regression_model/1/model.pt"
_TENSORS = "max_batch_size: 8\n" + tensor("input", "x", "3") + tensor("output", "y", "3")
_BATCHER = "dynamic_batching { preferred_batch_size: [ 4, 8 ] }\ninstance_group { count: 2 }\n"
# In a process of its own, so that its peak memory and its reads are its alone.
_RELEASE = """
import json, sys, time, pathlib, psutil
from tritonup.repository import build_release
read, start = psutil.Process().io_counters().read_chars, time.process_time()
build_release(pathlib.Path(sys.argv[1]))
seconds, read = time.process_time() - start, psutil.Process().io_counters().read_chars - read
peak = pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
print(json.dumps([seconds, read, int(peak) / 1024]))
"""


def write_models(root: Path, count: int) -> Path:
    """Equal numbers of Python, ONNX, TorchScript and vLLM models, and of ensembles."""
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3]) for name in "xy")
    names = ["x", *(f"t{index}" for index in range(199)), "y"]
    nodes = [helper.make_node("Relu", [a], [b]) for a, b in pairwise(names)]
    graph = helper.make_model(helper.make_graph(nodes, "chain", [x], [y])).SerializeToString()
    code = (_CHECKOUT / "model_repository/word_splitter/1/model.py").read_text()
    for n in range(count // 5):
        steps = (
            step(f"python{n}", {"x": "x"}, {"y": "a"}),
            step(f"onnx{n}", {"x": "a"}, {"y": "b"}),
            step(f"torch{n}", {"x": "b"}, {"y": "y"}),
        )
        files = {
            **python_model(f"python{n}", _TENSORS + _BATCHER),
            f"python{n}/1/model.py": code,
            f"python{n}/requirements.txt": "numpy\npillow>=10\n",
            f"onnx{n}/config.pbtxt": f'backend: "onnxruntime"\n{_TENSORS}{_BATCHER}',
            f"onnx{n}/1/model.onnx": graph,
            f"torch{n}/config.pbtxt": f'backend: "pytorch"\n{_TENSORS}{_BATCHER}',
            f"torch{n}/1/model.pt": _TORCHSCRIPT.read_bytes(),
            f"llm{n}/config.pbtxt": 'backend: "vllm"',
            f"llm{n}/1/model.json": '{"model": "Qwen/Qwen3-0.6B", "max_model_len": 2048}',
            **ensemble(*steps, name=f"ensemble{n}", config=_TENSORS),
        }
        write(root, files)
    return root


def median_seconds(work: Callable[[], object]) -> float:
    """Processor time, with that of child processes: other work on the machine disturbs it least."""

    def used() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(_RUNS):
        start = used()
        work()
        times.append(used() - start)
    return statistics.median(times)


def checking(workdir: Path) -> None:
    def command(root: Path) -> None:
        program = Path(sys.executable).with_name("tritonup")
        subprocess.run([program, "check", root], check=True, stdout=subprocess.DEVNULL)

    small, hundred, thousand = (write_models(workdir / str(n), n) for n in (5, 100, 1000))
    start_up = median_seconds(lambda: command(small))
    print(f"The command on 5 models (start-up): {start_up:.2f} s")
    inside = []
    for root in (hundred, thousand):
        outcome = check_repository(root)
        assert (len(outcome.models), outcome.findings) == (int(root.name), ())
        inside.append(median_seconds(lambda root=root: check_repository(root)))
        whole = median_seconds(lambda root=root: command(root))
        print(f"{root.name} models: {inside[-1]:.3f} s in process, {whole:.2f} s as a command")
    print(f"1000 models over 100, in process: {inside[1] / inside[0]:.1f} times")


def limits(workdir: Path) -> None:
    configs = {
        "a 100 MiB config": "#" * 100 * 2**20,
        "300,000 nested blocks": "a {" * 300_000,
        "1 MiB of unknown fields": "a: 1\n" * 200_000,
    }
    for label, text in configs.items():
        root = write(workdir / "limits", python_model(config=text))
        assert check_repository(root).of("error")
        print(f"Refusing {label}: {median_seconds(lambda root=root: check_repository(root)):.3f} s")


def hashing(workdir: Path, gigabytes: float) -> None:
    def release(label: str, root: Path) -> None:
        env = os.environ | {"XDG_CACHE_HOME": str(workdir / "cache")}
        output = subprocess.check_output([sys.executable, "-c", _RELEASE, root], env=env)
        seconds, read, peak = json.loads(output)
        print(f"{label}: {seconds:.3f} s, {read:,} bytes read, peak memory {peak:.0f} MiB")

    for size in (0.01, gigabytes):
        root = write(workdir / f"{size}GB", python_model())
        # Sparse files: hashing them costs the same, and they need no disk.
        for shard in range(4):
            with (root / f"m/1/shard{shard}").open("wb") as stream:
                stream.truncate(int(size * 1e9 / 4))
        release(f"Release of {size:g} GB, first time", root)
    release(f"Release of {gigabytes:g} GB, unchanged", root)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as folder:
        checking(Path(folder))
        limits(Path(folder))
        hashing(Path(folder), gigabytes)


if __name__ == "__main__":
    main()
