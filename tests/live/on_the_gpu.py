"""Run the GPU checks on a stack of the project in the current folder, as its clients reach it.

Usage: python -m tests.live.on_the_gpu FILE --stack NAME. Each row goes to FILE as a line of JSON.
Standard input has the models that are not deployed, as JSON, each with the reason.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.suite import run_checks
from provisioning.connection import connect
from provisioning.running import access_of
from tests.live.gpu_checks import REHEARSAL
from tritonup.backends import PORTABLE
from tritonup.client import HttpClient
from tritonup.ops.figures import Gpu
from tritonup.ops.running import Running
from tritonup.ops.server import reading
from tritonup.repository import build_release
from tritonup.settings.host import HostSettings
from tritonup.stack import Stack


def main(file, stack):
    running, settings = Running.of(stack), stack.settings()
    release = build_release(
        Path(settings.model_repository), settings.models, expect=running.outputs["release"]
    )
    engines, ours = running.outputs["engines"], {each.engine for each in PORTABLE.values()}
    is_host = isinstance(settings, HostSettings)
    with (
        running.reach() as server,
        reading(server) as reader,
        HttpClient(server.http_url, api_key=server.api_key, ca_cert=server.ca_cert) as client,
        file.open("w", buffering=1) as rows,
    ):
        deployment = Deployment(
            release,
            infer=client.infer,
            generate=lambda model, body: list(client.stream(model, body))[-1],
            config=lambda model: client.get_json(f"/v2/models/{model}/config"),
            metrics=lambda: reader.get(server.metrics_url).text,
            status=partial(_status, stack),
            log=lambda: _tritonup(stack, "logs", "--lines=100000"),
            python=partial(_on_the_host, access_of(stack, running.outputs)) if is_host else None,
            native={model.backend for model in release.models if engines[model.name] not in ours},
            rehearsal=bool(os.environ.get(REHEARSAL)),
            absent=json.load(sys.stdin),
        )
        for check in run_checks(deployment):
            print(json.dumps(check), file=rows)
            print(check, flush=True)


def _status(stack):
    gpus = json.loads(_tritonup(stack, "status", "--json"))["gpus"]
    keys = ("name", "utilization", "memoryUtilization", "memoryTotalBytes")
    return [Gpu(*(gpu[key] for key in keys)) for gpu in gpus]


def _tritonup(stack, *words):
    """`status` reports all the same when it exits with 1."""
    command = ["tritonup", *words, "--stack", stack.name]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
    if not done.stdout:
        raise OSError(f"`tritonup {words[0]}` printed nothing but: {done.stderr}")
    return done.stdout


def _on_the_host(access, program):
    with connect(access) as remote:
        return remote.run("python3 -", doing="look at the GPU", stdin=program, timeout=150).stdout


if __name__ == "__main__":
    main(Path(sys.argv[1]), Stack.find(sys.argv[3]))
