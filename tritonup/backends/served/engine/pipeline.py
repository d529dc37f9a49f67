"""Runs the rows of many requests through a task, and keeps one row's failure from the others.

Worker threads prepare the rows, by tokenizing or decoding them, while the model's own thread
computes those that are ready.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Protocol

from ..batching import isolate


class BadInput(ValueError):
    """The fault is the request's."""


class Row(NamedTuple):
    values: tuple[bytes, ...]
    """One for each of the task's inputs."""
    parameters: Mapping[str, Any]


class Item(NamedTuple):
    """A row that is ready for the model."""

    value: Any
    size: int = 1
    """In the unit of the task's `budget`."""
    kind: str = ""
    """Only items of one kind can share a pass."""


class Task(Protocol):
    chunk_bytes: int
    """How much input a worker thread takes at a time."""
    budget: int
    """The most that one pass of the model takes."""
    padding: float
    """The most that one pass may spend on making its items equal in size."""

    def prepare(self, rows: Sequence[Row]) -> Sequence[Item]: ...

    def compute(self, items: Sequence[Item]) -> Sequence[Any]:
        """A result for each item. They come in order of size."""

    def outputs(self, results: Sequence[Any]) -> Mapping[str, Any]:
        """The tensors by name, with a row for each result."""


class Pipeline:
    def __init__(self, task: Task, threads: int, before_pass: Callable[[], None]) -> None:
        self._task, self._before_pass = task, before_pass
        self._workers = ThreadPoolExecutor(threads, "prepare")

    def run(self, rows: Sequence[Row]) -> list[Any]:
        """For each row, its result or the exception that it caused."""
        results: list[Any] = [None] * len(rows)
        waiting: list[tuple[int, Item]] = []
        chunks = self._chunks(rows)
        # With one chunk, the model has nothing to do meanwhile.
        each: Any = self._workers.map if len(chunks) > 1 else map
        prepared = each(self._prepare, ([rows[place] for place in chunk] for chunk in chunks))
        for chunk, items in zip(chunks, prepared, strict=True):
            for place, item in zip(chunk, items, strict=True):
                if isinstance(item, Exception):
                    results[place] = item
                else:
                    waiting.append((place, item))
            passes = self._passes(waiting)
            # The last pass may have room for some of the next chunk.
            waiting = passes.pop() if passes and chunk is not chunks[-1] else []
            for batch in passes:
                self._before_pass()
                computed = isolate(self._task.compute, [item for _, item in batch])
                for (place, _), result in zip(batch, computed, strict=True):
                    results[place] = result
        return results

    def close(self) -> None:
        self._workers.shutdown()

    def _prepare(self, rows: Sequence[Row]) -> Sequence[Item | Exception]:
        return isolate(self._task.prepare, rows)

    def _chunks(self, rows: Sequence[Row]) -> list[list[int]]:
        """The rows' places, shortest row first, so that rows of like length are ready together."""
        sizes = [sum(map(len, row.values)) for row in rows]
        order = sorted(range(len(rows)), key=sizes.__getitem__)
        ascending = [sizes[place] for place in order]
        return [order[part] for part in runs(ascending, self._task.chunk_bytes)]

    def _passes(self, waiting: list[tuple[int, Item]]) -> list[list[tuple[int, Item]]]:
        kinds: dict[str, list[tuple[int, Item]]] = {}
        for entry in sorted(waiting, key=lambda entry: entry[1].size):
            kinds.setdefault(entry[1].kind, []).append(entry)
        return [
            alike[part]
            for alike in kinds.values()
            for part in runs((i.size for _, i in alike), self._task.budget, self._task.padding)
        ]


def runs(ascending: Iterable[int], budget: float, padding: float = float("inf")) -> Iterator[slice]:
    """Cut sizes into runs that total at most `budget`, and take at most `padding` to make equal.

    A size that is over the budget has a run to itself.
    """
    start = end = total = 0
    for size in ascending:
        if end > start and (total + size > budget or size * (end - start) - total > padding):
            yield slice(start, end)
            start, total = end, 0
        end, total = end + 1, total + size
    if end > start:
        yield slice(start, end)
