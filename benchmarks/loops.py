"""A model of `peers/models.py` in a loop, with no server, as fast as it will go."""

import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from benchmarks.rivals import Setting, process
from benchmarks.verdict import Figure, fastest, require_close
from tritonup.targets.local.runtime import has_gpu

_BATCHES = (64, 256, 1024) if has_gpu() else (4, 8, 16, 32, 64)


class Loops:
    """Processes that have each loaded the model."""

    def __init__(self, children: list[Any]) -> None:
        self._children = children

    def answers(self, requests: Sequence[Any]) -> list[Any]:
        return self._ask(len(self._children), requests=requests)[0]

    def run(self, requests: Sequence[Any], setting: Setting, seconds: float) -> Figure:
        """Requests a second, or tokens where the answers count them."""
        job = {"requests": requests, "batch": setting.batch, "seconds": seconds}
        return Figure(sum(self._ask(setting.workers, **job)))

    def _ask(self, count: int, **job: Any) -> list[Any]:
        line = json.dumps(job)
        for child in self._children[:count]:
            print(line, file=child.stdin, flush=True)
        replies = [child.stdout.readline() for child in self._children[:count]]
        if not all(replies):
            raise SystemExit("The loop's process ended. Its error is above.")
        return list(map(json.loads, replies))


@contextmanager
def looping(model: Any, workers: int, **more: Any) -> Iterator[Loops]:
    """`model` is what `load` in `peers/models.py` takes, and `more` goes to `process`."""
    given = {"model": model, "workers": workers} | more
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        children = [stack.enter_context(process("bare.py", given, **pipes)) for _ in range(workers)]
        if not all(child.stdout.readline() for child in children):
            raise SystemExit("The loop did not start. Its error is above.")
        yield Loops(children)


@contextmanager
def best_loop(
    model: str, texts: Sequence[str], expected: Any, tolerance: float
) -> Iterator[tuple[Setting, Callable[[float], Figure]]]:
    """In one process or two, at the best batch size. `expected` answers the first texts."""
    requests = [{"text": text} for text in texts]
    with ExitStack() as stack:
        choices = {}
        for workers in (1, 2):
            loops = stack.enter_context(looping(model, workers))
            answers = loops.answers(requests[: len(expected)])
            numbers = [one.get("probs") or one["embedding"] for one in answers]
            require_close(model, numbers, expected, tolerance)
            for batch in _BATCHES:
                choices[Setting(workers, batch)] = partial(
                    loops.run, requests, Setting(workers, batch)
                )
        best = fastest(model, {one: partial(run, 0.7) for one, run in choices.items()}, 1)
        yield best, choices[best]
