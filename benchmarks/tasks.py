"""The shared engine's tasks against other servers, against no server, and against its past."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from benchmarks.endpoint import Endpoint
from benchmarks.loops import best_loop
from benchmarks.ours import MINILM, RERANKER, Ours, probabilities
from benchmarks.rivals import Rival, Setting, precision, rivals
from benchmarks.verdict import fastest, in_turns, judge, median, note, require_close
from benchmarks.workloads import LONG, reviews, searches
from tritonup.targets.local.runtime import has_gpu

_CROWDS = (32, 256)
_ROUNDS, _SECONDS = 3, 2.0
# A turn lasts until every client is answered three times, which can take a CPU a minute.
_MOST_SECONDS = 35
_QUICK = 100  # Requests a second. Below it, the first crowd's best setting serves for both.
_TEXTS = {"short": reviews(), "long": reviews(sentences=LONG)}
_BATCHES = (32, 128) if has_gpu() else (4, 16, 32)
_MOSEC = [Setting(workers, batch, 2) for workers in (1, 2) for batch in _BATCHES]

Read = Callable[[Any], Any]
"""Takes the numbers out of one answer."""


def embedding(ours: Ours) -> bool:
    work = {
        f"{length} texts": (ours.endpoint("embed", text=texts), [{"input": t} for t in texts])
        for length, texts in _TEXTS.items()
    }
    route = ("/embeddings", lambda answer: answer["data"][0]["embedding"], 0.02)
    return _against_infinity("embeddings", MINILM, work, *route)


def reranking(ours: Ours) -> bool:
    queries, documents = zip(*searches(), strict=True)
    bodies = [{"query": q, "documents": [d], "raw_scores": True} for q, d in searches()]
    work = {"pairs": (ours.endpoint("rerank", query=queries, document=documents), bodies)}
    route = ("/rerank", lambda answer: [answer["results"][0]["relevance_score"]], 0.3)
    return _against_infinity("reranking", RERANKER, work, *route)


def classification(ours: Ours) -> bool:
    """Against mosec with transformers."""
    bodies = [{"text": text} for text in reviews()]
    with rivals("mosec", "transformers", _MOSEC, bodies) as choices:
        title, read = "classification against mosec", lambda answer: answer["probs"]
        return _race(title, ours.sentiment(), {"transformers": choices}, read, 0.1)


def encode(ours: Ours) -> bool:
    """Embeddings against sentence-transformers' `encode` in a loop, with no server."""
    met = True
    for length, texts in _TEXTS.items():
        endpoint = ours.endpoint("embed", text=texts)
        with best_loop("encode", texts, _ours(endpoint, 8), 0.02) as (setting, loop):
            endpoint.load(1)  # The first pass at each size compiles kernels.
            runs = {clients: partial(endpoint.load, _SECONDS, clients) for clients in _CROWDS}
            runs["loop"] = partial(loop, 2 * _SECONDS)
            figures = in_turns(runs, _ROUNDS, seconds=_MOST_SECONDS)
        for clients in _CROWDS:
            title = f"embeddings of {length} texts, {clients} clients, against encode ({setting})"
            met &= judge(title, figures[clients], figures["loop"], 0.9)
    return met


def released(ours: Ours) -> bool:
    """`sentiment` against the hand-written ensemble that the first release shipped."""
    met = True
    new, old = ours.sentiment(), ours.sentiment("released")
    require_close("the released sentiment", probabilities(old), probabilities(new), 0.02)
    for clients in (1, 32):
        runs = {"new": partial(new.load, 2.5, clients), "old": partial(old.load, 2.5, clients)}
        in_turns(runs, 1)  # The first pass at each size compiles kernels.
        figures = in_turns(runs, 5)
        title = f"sentiment at {clients} clients, against the released one"
        met &= judge(title, figures["new"], figures["old"], 0.9)
    return met


def _against_infinity(
    title: str,
    model: str,
    work: Mapping[str, tuple[Endpoint, Sequence[Any]]],
    path: str,
    read: Read,
    tolerance: float,
) -> bool:
    # Its ONNX engine has no bfloat16, and scores pairs wrongly: it drops their token types.
    onnx = precision() == "float32" and model == MINILM
    engines = ["torch", "bettertransformer"] + ["optimum"] * onnx
    met = True
    with ExitStack() as stack:
        servers = {}
        for engine in engines:
            # It deadlocks with a second copy of a model on few cores.
            settings = [Setting(1, batch, engine=engine) for batch in _BATCHES]
            first = next(iter(work.values()))[1]
            servers[engine] = stack.enter_context(rivals("infinity", model, settings, first, path))
        for name, (ours, bodies) in work.items():
            choices = {
                kind: {
                    setting: rival.asked([body | {"model": str(setting.batch)} for body in bodies])
                    for engine, found in servers.items()
                    for setting, rival in found.items()
                    if (engine == "optimum") == (kind == "ONNX Runtime")
                }
                for kind in ("PyTorch", "ONNX Runtime")
            }
            label, p95 = f"{title} of {name} against Infinity", title == "embeddings"
            met &= _race(label, ours, {k: c for k, c in choices.items() if c}, read, tolerance, p95)
    return met


def _race(
    title: str,
    ours: Endpoint,
    peers: Mapping[str, Mapping[Setting, Rival]],
    read: Read,
    tolerance: float,
    no_worse_p95: bool = False,
) -> bool:
    """Each peer at its best setting for each crowd. The target is held against the fastest."""
    met = True
    quick = ours.load(1).rate > _QUICK  # The first pass at each size also compiles kernels.
    chosen: dict[str, Setting] = {}
    for clients in _CROWDS:
        runs = {"ours": partial(ours.load, _SECONDS, clients)}
        for name, choices in peers.items():
            # A trial lasts until every client is answered, so a large crowd tries only a few.
            trials = {one: partial(each.load, 1, min(clients, 64)) for one, each in choices.items()}
            best = chosen[name] = (not quick and chosen.get(name)) or fastest(name, trials, 1)
            with choices[best].awake() as endpoint:
                theirs = [read(answer) for answer in endpoint.answers(16)]
            apart = require_close(name, theirs, _ours(ours, 16), tolerance)
            note(f"{name} agrees within {apart:.2g}")
            runs[f"{name} ({best})"] = partial(choices[best].load, _SECONDS, clients)
        figures = in_turns(runs, _ROUNDS, seconds=_MOST_SECONDS)
        mine = figures.pop("ours")
        faster = max(figures, key=lambda name: median(figures[name]).rate)
        for name, theirs in figures.items():
            target, p95 = (1.5, no_worse_p95) if name == faster else (None, False)
            line = f"{title} on {name}, {clients} clients"
            met &= judge(line, mine, theirs, target, no_worse_p95=p95)
    return met


def _ours(endpoint: Endpoint, count: int) -> Any:
    return np.array([answer["outputs"][0]["data"] for answer in endpoint.answers(count)])
