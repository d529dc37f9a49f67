"""Where the time goes during a turn."""

import os
import shutil
import signal
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import requests

from tritonup.ops.figures import Reading

_IDLE = 0.05  # Of a core.
_UTILISATION = ("--query-gpu=utilization.gpu", "--format=csv,noheader,nounits")


@contextmanager
def gpu(findings: list[str]) -> Iterator[None]:
    if not shutil.which("nvidia-smi"):
        yield
        return
    card = os.environ.get("CUDA_VISIBLE_DEVICES") or "0"
    command = ["nvidia-smi", f"--id={card}", *_UTILISATION, "--loop-ms=200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sampler:
        try:
            yield
        finally:
            sampler.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                sampler.wait(1)
            sampler.kill()
        lines = sampler.stdout.read().split()
    # Each reading is of the last moments, so the first ones are of the turn before.
    shares = [int(line) for line in lines[len(lines) // 2 :] if line.isdigit()]
    findings.append(f"GPU {statistics.median(shares):.0f}% busy" if shares else "GPU not read")


@contextmanager
def cpu(findings: list[str]) -> Iterator[None]:
    """Of the whole computer, and of each process that this one started."""
    before, started = _cpu_seconds(), time.monotonic()
    psutil.cpu_percent()
    yield
    whole, spent = psutil.cpu_percent(), time.monotonic() - started
    cores = defaultdict(list)
    for (pid, name), seconds in _cpu_seconds().items():
        if (share := (seconds - before.get((pid, name), 0)) / spent) > _IDLE:
            cores[name].append(share)
    each = ", ".join(
        f"{name} {sum(shares):.1f}" + f" in {len(shares)} processes" * (len(shares) > 1)
        for name, shares in cores.items()
    )
    findings.append(f"CPU {whole:.0f}% busy, cores: {each or 'none'}")


@contextmanager
def triton(metrics_url: str, model: str, findings: list[str]) -> Iterator[None]:
    def read() -> Reading:
        return Reading.parse(requests.get(metrics_url, timeout=30).text, time.monotonic())

    before = read()
    yield
    traffic = read().traffic(model, before)
    size, queue, compute = traffic.mean_batch_size, traffic.queue_ms, traffic.compute_ms
    findings.append(
        f"batch {size or 0:.1f}, queue {queue or 0:.1f} ms, compute {compute or 0:.1f} ms"
    )


def _cpu_seconds() -> dict[tuple[int, str], float]:
    found = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found[process.pid, process.name()] = sum(process.cpu_times()[:2])
    return found
