"""Triton, a peer's server and a bare loop, each made to take the same work."""

import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import requests

from benchmarks import wrk
from benchmarks.gpu import meters
from benchmarks.gpu.race import Contender
from benchmarks.gpu.server import Server
from benchmarks.gpu.work import COMPARED, Work
from benchmarks.loops import Loops
from benchmarks.rivals import Rival, Setting
from benchmarks.verdict import Figure


def on_triton(server: Server, work: Work, *, gpu: bool) -> Contender:
    model = f"{server.http_url}/v2/models/{work.model}"
    plain = _over_http(f"{model}/{work.route}", work, work.for_triton, work.headers)

    def instances() -> tuple[int, str]:
        group = requests.get(f"{model}/config", timeout=30).json()["instance_group"][0]
        return group["count"], group["kind"]

    def answers() -> list[Any]:
        found = plain.answers()
        if gpu and instances()[1] == "KIND_CPU":
            raise SystemExit(
                f"Triton found no GPU:\n{server.log.read_text(errors='replace')[:900]}"
            )
        return found

    @contextmanager
    def meter(findings: list[str]) -> Iterator[None]:
        with meters.triton(server.metrics_url, work.model, findings):
            yield
        findings.append("{} x {}".format(*instances()))

    # A language model makes its own batches, which Triton does not see.
    return Contender(answers, plain.run, nullcontext if work.counter else meter)


def on_peer(rival: Rival, work: Work, name: str) -> Contender:
    """`name` is that of its model in `peers/models.py`."""
    url, choice = rival.endpoint.outputs["httpUrl"] + rival.endpoint.path, rival.choice
    plain = _over_http(url, work, _with(work.for_peers, choice | {"wants": name}), wrk.JSON)

    def answers() -> list[Any]:
        with rival.awake():
            return plain.answers()

    def run(seconds: float) -> Figure:
        with rival.awake():
            return plain.run(seconds)

    return Contender(answers, run)


def in_loop(loops: Loops, setting: Setting, work: Work, name: str) -> Contender:
    given = _with(work.for_peers, {"wants": name})
    compared = _with(given[:COMPARED], work.when_compared)
    return Contender(
        lambda: list(map(work.read, loops.answers(compared))), partial(loops.run, given, setting)
    )


def _over_http(url: str, work: Work, given: Sequence[Any], headers: Mapping[str, str]) -> Contender:
    bodies, sent = list(map(_encoded, given)), 0

    def ask(request: Any) -> Any:
        response = requests.post(url, _encoded(request), headers=headers, timeout=120)
        if not response.ok:
            raise SystemExit(f"it answered {response.status_code}: {response.text[:600]}")
        return work.read(response.json())

    def answers() -> list[Any]:
        with ThreadPoolExecutor(COMPARED) as pool:  # At once, so that they are batched.
            return list(pool.map(ask, _with(given[:COMPARED], work.when_compared)))

    def run(seconds: float) -> Figure:
        nonlocal sent
        at = sent % len(bodies)  # So that a turn does not repeat the one before.
        turned = bodies[at:] + bodies[:at]
        load = wrk.load(url, turned, seconds, work.clients, headers=headers, counter=work.counter)
        sent += load.answered
        return load

    return Contender(answers, run)


def _with(given: Sequence[Any], more: Mapping[str, Any]) -> list[Any]:
    return [one if isinstance(one, bytes) else one | more for one in given]


def _encoded(request: Any) -> bytes:
    return request if isinstance(request, bytes) else json.dumps(request).encode()
