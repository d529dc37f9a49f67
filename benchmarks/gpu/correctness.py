"""The correctness part on this computer. tests/live runs the same checks on a rented one."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import requests
from tritonclient.grpc import InferenceServerClient

from benchmarks.gpu import kit
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.suite import run_checks
from benchmarks.gpu.checks.table import NotRun
from benchmarks.gpu.repository import NETWORKS, write_repository
from benchmarks.gpu.server import Programs, Server, find_programs, serving
from benchmarks.verdict import note
from tests.tritonup.backends.support.calls import TIMEOUT, get, tensors
from tritonup.ops.figures import Gpu
from tritonup.repository import Release, build_release

_ASK_PYTHON = """
import importlib.util, json, onnxruntime, torch
has = {"torch": torch.cuda.is_available(), "av": bool(importlib.util.find_spec("av"))}
has["onnxruntime"] = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
print(json.dumps(has))
"""


def check_all(folder: Path, unpacked: Path | None, *, rehearse: bool) -> bool:
    programs, started = find_programs(unpacked, gpu=not rehearse), time.monotonic()
    card = use_one_card()
    release, absent = _release(folder, unpacked, programs, rehearse=rehearse)
    note(f"the weights took {time.monotonic() - started:.0f} s")
    passed, skipped = True, 0
    with serving(release, programs, folder) as server:
        note(f"the models are loaded after {time.monotonic() - started:.0f} s")
        here = deployment_of(server, release, card=card, rehearsal=rehearse, absent=absent)
        for check in run_checks(here):
            print(check, flush=True)
            passed &= check.passed is not False
            skipped += check.passed is None
    if skipped:
        print(
            f"{skipped} of these checks did not run, so they show nothing either way.", flush=True
        )
    return passed


def use_one_card() -> str:
    """Have Triton and nvidia-smi mean the same GPU: the first that the caller lets us use."""
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0] or "0"
    os.environ.update(CUDA_VISIBLE_DEVICES=card, CUDA_DEVICE_ORDER="PCI_BUS_ID")
    return card


def deployment_of(server: Server, release: Release, **more: Any) -> Deployment:
    return Deployment(
        release,
        infer=partial(_infer, server),
        generate=partial(_generate, server),
        config=lambda model: _answer(get(server, f"{model}/config")),
        metrics=lambda: requests.get(server.metrics_url, timeout=TIMEOUT).text,
        status=partial(_status, server),
        log=lambda: server.log.read_text(errors="replace"),
        python=run_python,
        unload=partial(_unload, server),
        **more,
    )


def run_python(program: str) -> str:
    command = [sys.executable, "-S", "-"]
    done = subprocess.run(command, input=program, capture_output=True, text=True, timeout=TIMEOUT)
    if done.returncode:
        raise OSError(done.stderr)
    return done.stdout


def _release(
    folder: Path, unpacked: Path | None, programs: Programs, *, rehearse: bool
) -> tuple[Release, dict[str, str]]:
    sources = (unpacked or folder) / "shapes"
    if not unpacked:
        kit.fetch_shapes(sources)
    commands = (
        [Path(__file__).with_name("weights.py"), sources, "small" if rehearse else "real"],
        ["-W", "ignore", NETWORKS, sources],
        ["-c", _ASK_PYTHON],
    )
    with ThreadPoolExecutor(len(commands)) as pool:
        said = pool.map(lambda words: subprocess.check_output([programs.python, *words]), commands)
    counts, _, has = said
    has, absent = json.loads(has), {}
    if not (rehearse or has["torch"]):
        raise SystemExit(f"torch cannot use the GPU in {programs.python}. Install a CUDA build.")
    if not (rehearse or has["onnxruntime"]):
        absent["onnxruntime"] = "this Python has no onnxruntime-gpu"
    if not has["av"]:
        absent["speech-to-text"] = "this Python has no PyAV"
    own = {"rehearse": rehearse, "without": absent}
    write_repository(folder / "models", sources, json.loads(counts), **own)
    return build_release(folder / "models"), absent


def _infer(server: Server, model: str, inputs: Mapping[str, Any]) -> dict[str, Any]:
    with InferenceServerClient(server.grpc_url) as client:
        result = client.infer(model, tensors(inputs), client_timeout=TIMEOUT)
    return {each.name: result.as_numpy(each.name) for each in result.get_response().outputs}


def _generate(server: Server, model: str, body: Mapping[str, Any]) -> dict[str, Any]:
    url = f"{server.http_url}/v2/models/{model}/generate"
    return _answer(requests.post(url, json=body, timeout=TIMEOUT).json())


def _answer(answer: dict[str, Any]) -> dict[str, Any]:
    if "error" in answer:
        raise RuntimeError(answer["error"])
    return answer


def _status(server: Server) -> list[Gpu]:
    """As the command reads it, once it has found the stack's addresses."""
    try:
        from tritonup.ops import report, triton_status
        from tritonup.ops.server import ServerAddress, reading
    except ModuleNotFoundError as error:
        raise NotRun(f"it needs `{error.name}`, which this Python lacks") from None
    status = report.DeploymentStatus("", "", report.Health.UNREACHABLE)
    with reading(ServerAddress(server.http_url, server.grpc_url, server.metrics_url)) as reader:
        triton_status.observe(reader, status, None)
    return status.gpus


def _unload(server: Server, model: str) -> None:
    """Triton answers at once, and ends the model's process afterwards."""
    deadline = time.monotonic() + TIMEOUT
    with InferenceServerClient(server.grpc_url) as client:
        client.unload_model(model, client_timeout=TIMEOUT)
        while time.monotonic() < deadline:
            index = client.get_model_repository_index(client_timeout=TIMEOUT).models
            if all(each.state == "UNAVAILABLE" for each in index if each.name == model):
                return
            time.sleep(0.1)
    raise TimeoutError(f"Triton did not unload {model}.")
