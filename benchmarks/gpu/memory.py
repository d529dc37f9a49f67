"""The GPU's memory: what each model takes, against what the preview predicts."""

import json
import time
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from benchmarks.gpu.checks.answers import full_batch
from benchmarks.gpu.checks.deployment import Deployment
from benchmarks.gpu.checks.table import NotRun, Verdict
from benchmarks.gpu.repository import LANGUAGE
from tritonup.ops.figures import Reading
from tritonup.sizing.fit import predicted_bytes

MIB = 2**20
_TOLERANCE = 0.2
_PROBE = Path(__file__).parent / "checks/probe.py"
_SETTLE_SECONDS = 0.5


class Card(NamedTuple):
    """nvidia-smi gives no sizes for a part of a card, as with MIG."""

    name: str
    uuid: str
    driver: str
    total: int | None
    used: int | None


class Host(NamedTuple):
    card: Card | None = None
    by_model: Counter[str] | None = None
    """None where the GPU's processes cannot be told apart, as in a container or under WSL."""
    most_of_ram: int | None = None


def look(deployment: Deployment) -> Host:
    if not deployment.python:
        return Host()
    found = json.loads(deployment.python(f"CARD = {deployment.card!r}\n{_PROBE.read_text()}"))
    card = None
    if found["card"]:
        name, uuid, driver, total, used = found["card"].rsplit(", ", 4)
        card = Card(name, uuid, driver, _bytes(total), _bytes(used))
    return Host(card, _by_model(found["processes"]), found["most_of_ram"])


def names_the_card(deployment: Deployment) -> Verdict:
    """So that whoever reads the table knows what it is about."""
    if not (card := look(deployment).card):
        raise NotRun("there is no nvidia-smi to ask")
    size = f"{card.total // MIB} MiB" if card.total else "an unknown size"
    theirs = ", ".join(sorted({*deployment.native} - {"python"})) or "none but Python"
    return True, f"{card.name} with {size}, driver {card.driver}; NVIDIA's backends: {theirs}"


def card_bytes(deployment: Deployment) -> int:
    if (card := look(deployment).card) and card.total:
        return card.total
    for gpu in Reading.parse(deployment.metrics(), 0).gpus:
        if gpu.memory_total_bytes:
            return gpu.memory_total_bytes
    raise NotRun("neither nvidia-smi nor Triton gives the size of the GPU")


def within_prediction(deployment: Deployment, model: str) -> Verdict:
    deployment.require(model)
    if not deployment.python:
        raise NotRun("it takes nvidia-smi on the GPU's host, to which this target gives no access")
    if deployment.why_on_cpu(model) and not deployment.rehearsal:
        raise NotRun("it runs on the CPU")
    full_batch(deployment, model)
    used = _used(deployment, model)
    predicted = predicted_bytes(deployment.release, card_bytes(deployment))[model]
    return judge(used, predicted, ceiling=model == LANGUAGE and model not in deployment.native)


def judge(used: int, predicted: int, *, ceiling: bool = False) -> Verdict:
    """A language model's figure is its share. vLLM fills that at once, and the portable engine
    only as requests need it, so there the figure is a `ceiling`."""
    finding = f"{used / MIB:.0f} MiB used, and {predicted / MIB:.0f} predicted"
    least, most = predicted * (1 - _TOLERANCE), predicted * (1 + _TOLERANCE)
    if ceiling:
        return 0 < used <= most, f"{finding} as a limit, since its cache grows on demand"
    return used > 0 and least <= used <= most, f"{finding}; a fifth either way is allowed"


def _used(deployment: Deployment, model: str) -> int:
    host = look(deployment)
    if not host.card:
        raise NotRun("the host has no nvidia-smi")
    if host.by_model and host.by_model[model]:
        return host.by_model[model]
    if deployment.unload and host.card.used is not None:
        deployment.unload(model)
        return host.card.used - _settled(deployment)
    if host.by_model is None:
        raise NotRun("nvidia-smi does not say what each process uses")
    if model in deployment.native and model != LANGUAGE:
        raise NotRun("NVIDIA's backend runs it inside Triton, so it has no process of its own")
    return 0


def _settled(deployment: Deployment) -> int:
    """The driver takes a moment to free what an ended process held."""
    readings = [None]
    for _ in range(20):
        time.sleep(_SETTLE_SECONDS)
        readings.append(look(deployment).card.used)
        if readings[-1] == readings[-2]:
            return readings[-1]
    raise NotRun("the GPU's memory in use keeps changing, so another program is at work on it")


def _by_model(processes: list[list[str | None]]) -> Counter[str] | None:
    used: Counter[str] = Counter()
    for file, mebibytes in processes:
        if file is None or (size := _bytes(mebibytes)) is None:
            return None
        if file:  # REPOSITORY/MODEL/VERSION/model.py
            used[PurePosixPath(file).parts[-3]] += size
    return used or None


def _bytes(mebibytes: str) -> int | None:
    """In the place of a number, nvidia-smi may give `[N/A]` or `[Insufficient Permissions]`."""
    return int(mebibytes) * MIB if mebibytes.isdecimal() else None
