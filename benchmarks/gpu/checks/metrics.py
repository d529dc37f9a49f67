"""`status` and the dashboard read Triton's real GPU metrics."""

import functools
import json
import operator
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.gpu import memory
from benchmarks.gpu.checks.answers import full_batch
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.table import Verdict
from tritonup.ops import figures
from tritonup.ops.figures import Gpu

DASHBOARD = Path(figures.__file__).parents[1] / "monitoring/dashboard.json"
_SERIES = re.compile(r'(nv_gpu_\w+)\{stack=~"\$stack"\}')
_NO_METRICS = re.compile(r'[^"\]\n]*(GPU metrics will not|DCGM unable)[^"\n]*')
_TOLERANCE = 0.1  # Of the card's memory. Triton's figures are up to two seconds old.
_READINGS, _PAUSE_SECONDS = 6, 1
_BUSY_MODELS = ("embedding-mpnet", "text-classification", "embedding")


def status_reads(deployment: Deployment) -> Verdict:
    with _under_load(deployment):
        for _ in range(_READINGS):
            gpus = deployment.status()
            verdict = judge_status(gpus, memory.look(deployment).card)
            if verdict[0] or not gpus:
                break
            time.sleep(_PAUSE_SECONDS)
    if not gpus and (why := _NO_METRICS.search(deployment.log())):
        return False, f"{verdict[1]}, and Triton says: {why[0]}"
    return verdict


def dashboard_reads(deployment: Deployment) -> Verdict:
    return judge_dashboard(panels(), deployment.metrics())


def judge_status(gpus: list[Gpu], card: memory.Card | None) -> Verdict:
    """`gpus` were read under load. `card` is what nvidia-smi said just after, if it was asked."""
    if not gpus:
        return False, "it reports no GPU"
    if not (own := [gpu for gpu in gpus if not card or gpu.name == card.uuid]):
        return False, "none of the GPUs that it reports has the id that nvidia-smi gives"
    gpu = max(own, key=lambda gpu: gpu.utilization or 0)
    busy, full, total = gpu.utilization, gpu.memory_utilization, gpu.memory_total_bytes
    if busy is None or full is None or not total:
        return False, f"a figure is missing: {busy} busy, {full} of {total} bytes in use"
    finding = f"{busy:.0%} busy under load, {full:.0%} of {total / memory.MIB:.0f} MiB in use"
    plausible = 0 < busy <= 1 and 0 < full <= 1
    if not (card and card.total and card.used is not None):
        return plausible, f"{finding}; not compared with nvidia-smi"
    apart = max(abs(total - card.total), abs(full * total - card.used)) / card.total
    theirs = f"{card.used / card.total:.0%} of {card.total / memory.MIB:.0f} MiB"
    return plausible and apart <= _TOLERANCE, f"{finding}; nvidia-smi says {theirs}"


def panels() -> list[dict]:
    """Those of the dashboard that show the GPU."""
    every = json.loads(DASHBOARD.read_text(encoding="utf-8"))["panels"]
    return [panel for panel in every if "nv_gpu_" in json.dumps(panel.get("targets"))]


def judge_dashboard(panels: list[dict], scraped: str) -> Verdict:
    passed, findings = bool(panels), []
    for panel in panels:
        axis = panel["fieldConfig"]["defaults"]
        for target in panel["targets"]:
            values = evaluate(target["expr"], scraped).values()
            passed &= bool(values) and all(0 <= each <= axis.get("max", each) for each in values)
            shown = ", ".join(f"{value:.3g}" for value in values) or "has no data"
            findings.append(f"{panel['title']} {shown}")
    return passed, "; ".join(findings) or "it has no panel for the GPU"


def evaluate(query: str, scraped: str) -> dict[str, float]:
    """By GPU, what Prometheus would give for a series, or for one that is divided by another."""
    names = [_SERIES.fullmatch(part) for part in query.split(" / ")]
    if not all(names):
        raise ValueError(f"This check cannot work out {query}")
    known = {(n, labels.get("gpu_uuid")): value for n, labels, value in figures.samples(scraped)}
    values = {}
    for uuid in {uuid for _, uuid in known if uuid}:
        with suppress(KeyError, ZeroDivisionError):
            terms = [known[name[1], uuid] for name in names]
            values[uuid] = functools.reduce(operator.truediv, terms)
    return values


@contextmanager
def _under_load(deployment: Deployment) -> Iterator[None]:
    done = threading.Event()

    def keep_busy(model: str) -> None:
        with suppress(Exception):  # The model's own rows tell of that.
            while not done.is_set():
                full_batch(deployment, model)

    threads = [threading.Thread(target=keep_busy, args=(m,), daemon=True) for m in _BUSY_MODELS]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        done.set()
        for thread in threads:
            thread.join()
