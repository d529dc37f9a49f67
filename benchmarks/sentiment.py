"""`sentiment` against other servers, and against no server at all."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from benchmarks.loops import best_loop
from benchmarks.ours import Ours, probabilities
from benchmarks.rivals import Setting, rivals
from benchmarks.verdict import Figure, fastest, in_turns, judge, median, note, require_close
from benchmarks.workloads import reviews

_SETTINGS = [
    *(Setting(1, 8, 2), Setting(1, 16, 2), Setting(1, 32, 10)),
    *(Setting(2, 4, 2), Setting(2, 8, 0), Setting(2, 8, 2), Setting(2, 16, 10)),
]
# transformers rounds every step to bfloat16, and our engine only its matrix products.
_TOLERANCE = {"transformers": 0.1, "own": 0.02}
_CODE = {"transformers": "transformers", "own": "our engine"}
_OURS = "sentiment"
_CROWD = 128  # Clients enough to fill every batch.
_ROUNDS, _SECONDS = 5, 2.5


def peers(ours: Ours) -> bool:
    """LitServe and mosec, each at the best of its settings."""
    met = True
    for code in _CODE:
        with ExitStack() as stack:
            runs = _our_runs(ours)
            names = [_enter(stack, ours, server, code, runs) for server in ("litserve", "mosec")]
            figures = in_turns(runs, _ROUNDS)
        faster = max(names, key=lambda name: median(figures[name]).rate)
        for name in names:
            # The target is about what users get, against what the peers' users would write.
            counts = (code, name) == ("transformers", faster)
            title = f"sentiment, against {name} on {_CODE[code]}"
            target = 1.2 if counts else None
            met &= judge(title, figures[_OURS], figures[name], target, no_worse_p95=counts)
    return met


def bare(ours: Ours) -> bool:
    """The tokenizer and the model in a loop, in one process or two, at the best batch size."""
    expected, runs = probabilities(ours.sentiment(), 8), _our_runs(ours)
    with ExitStack() as stack:
        for code, name in _CODE.items():
            best, loop = stack.enter_context(best_loop(code, reviews(), expected, _TOLERANCE[code]))
            runs[f"{name} in a loop ({best})"] = partial(loop, _SECONDS)
        runs["crowded"] = partial(ours.sentiment().load, _SECONDS, _CROWD)
        runs["crowded"]()  # Compiles the kernels for full batches.
        figures = in_turns(runs, _ROUNDS)
    crowded = figures.pop("crowded")
    loops = [name for name in figures if name != _OURS]
    faster = max(loops, key=lambda name: median(figures[name]).rate)
    met = True
    for name in loops:
        target = 0.9 if name == faster else None
        met &= judge(f"sentiment, against {name}", figures[_OURS], figures[name], target)
    judge(f"sentiment at {_CROWD} clients, against {faster}", crowded, figures[faster])
    return met


def _our_runs(ours: Ours) -> dict[str, Callable[[], Figure]]:
    ours.sentiment().load(1)  # The first pass at each size compiles kernels.
    return {_OURS: partial(ours.sentiment().load, _SECONDS)}


def _enter(
    stack: ExitStack, ours: Ours, server: str, code: str, runs: dict[str, Callable[[], Figure]]
) -> str:
    """Add a server, at its best setting, to the runs."""
    bodies = [{"text": text} for text in reviews()]
    choices = stack.enter_context(rivals(server, code, _SETTINGS, bodies))
    best = fastest(server, {one: partial(each.load, 1.2) for one, each in choices.items()})
    with choices[best].awake() as endpoint:
        theirs = probabilities(endpoint)
    apart = require_close(server, theirs, probabilities(ours.sentiment()), _TOLERANCE[code])
    note(f"{server} on {_CODE[code]} agrees within {apart:.2g}")
    runs[name := f"{server} ({best})"] = partial(choices[best].load, _SECONDS)
    return name
