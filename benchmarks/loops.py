"""A model of `peers/models.py` in a loop, with no server, as fast as it will go."""

import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from benchmarks.ours import require_close
from benchmarks.rivals import Setting, process
from benchmarks.verdict import Figure, fastest
from tritonup.targets.local.runtime import has_gpu

_BATCHES = (64, 256, 1024) if has_gpu() else (4, 8, 16, 32, 64)


@contextmanager
def best_loop(
    model: str, texts: Sequence[str], expected: Any, tolerance: float
) -> Iterator[tuple[Setting, Callable[[float], Figure]]]:
    """In one process or two, at the best batch size. `expected` answers the first texts."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        choices = {}
        for workers in (1, 2):
            start = partial(process, "bare.py", {"model": model, "workers": workers}, **pipes)
            children = [stack.enter_context(start()) for _ in range(workers)]
            answers = _jobs(children, texts, len(expected), 0.1)[0]["answers"]
            require_close(model, answers[: len(expected)], expected, tolerance)
            for batch in _BATCHES:
                choices[Setting(workers, batch)] = partial(_loop, children, texts, batch)
        best = fastest(model, {one: partial(run, 0.7) for one, run in choices.items()}, 1)
        yield best, choices[best]


def _loop(children: list[Any], texts: Sequence[str], batch: int, seconds: float) -> Figure:
    return Figure(sum(job["rate"] for job in _jobs(children, texts, batch, seconds)))


def _jobs(children: list[Any], texts: Sequence[str], batch: int, seconds: float) -> list[Any]:
    job = json.dumps({"texts": texts, "batch": batch, "seconds": seconds})
    for child in children:
        print(job, file=child.stdin, flush=True)
    return [json.loads(child.stdout.readline()) for child in children]
