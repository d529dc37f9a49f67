"""Group rows into requests, and hand their results back in order. Nothing here blocks."""

from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tritonup.bulk.options import GIVEN_UP, BulkError, ServerLostError
from tritonup.bulk.sender import Failure, Sender
from tritonup.bulk.task import Payload, Result, Task
from tritonup.bulk.workers import Gate, Workers
from tritonup.errors import InferenceError

_THREADS = 64
_BATCHES_IN_FLIGHT = 8
# How far the rows may run ahead of a slow one, in multiples of those in flight.
_LOOKAHEAD = 8
_MOST_WAITING_BYTES = 64 << 20
_MOST_REQUEST_BYTES = 4 << 20  # With room to spare under SageMaker's 6 MiB.
_MOST_UNANSWERED = 100


@dataclass
class _Job:
    """Consecutive rows: those of one request, and any among them that were never fit to send."""

    results: list[Result] = field(default_factory=list)
    unsettled: list[tuple[Result, Payload]] = field(default_factory=list)
    size: int = 0
    future: Future[None] = field(default_factory=Future)


class Pipeline:
    """`add` rows while it is not `full`, and `take` results when `head` is done."""

    def __init__(self, task: Task) -> None:
        self._task = task
        chosen = task.options.concurrency
        default = max(_THREADS, _BATCHES_IN_FLIGHT * task.batch_size)
        in_flight = chosen * task.batch_size if chosen else default
        self.sender = Sender(task, Gate(in_flight))
        self._workers = Workers(chosen or _THREADS)
        self._most_rows = _LOOKAHEAD * in_flight
        self._open = _Job()
        self._sent: deque[_Job] = deque()
        self._held: list[_Job] = []
        self._rows = self._bytes = 0
        self._useless: list[Result] | None = None if task.options.keep_going else []
        """The rows that were answered to no use, until one has a good answer."""

    @property
    def full(self) -> bool:
        over = self._rows >= self._most_rows or self._bytes >= _MOST_WAITING_BYTES
        return over and bool(self._sent)

    @property
    def head(self) -> Future[None] | None:
        """The oldest request, if any is under way."""
        return self._sent[0].future if self._sent else None

    def add(self, result: Result, *, typed: bool = True, size: int = 0) -> None:
        """Take in a row. `size` is what it holds in memory besides the model's inputs."""
        payload = None
        if result.line in self._task.options.give_up_on:
            result.error = GIVEN_UP
        if result.error is None:
            try:
                payload = self._task.payload(result, typed=typed)
            except InferenceError as error:
                result.error = str(error)
        if payload:
            size = max(size, payload.size)
            others = self._open.unsettled
            if others and others[0][1].shapes != payload.shapes:
                self.flush()
        if self._open.size + size > _MOST_REQUEST_BYTES:
            self.flush()
        self._open.results.append(result)
        self._open.size += size
        if payload:
            self._open.unsettled.append((result, payload))
        if len(self._open.results) >= self._task.batch_size:
            self.flush()

    def flush(self) -> None:
        """Send the rows that are waiting for their batch to fill."""
        if self._open.results:
            job, self._open = self._open, _Job()
            self._submit(job)
            self._sent.append(job)

    def take(self) -> list[Result]:
        """The results of the oldest request, which must be done, unless they are in doubt."""
        job = self._sent.popleft()
        try:
            job.future.result()
        except BulkError as error:
            if self.sender.gave_up:
                raise ServerLostError(f"{error}\n{self._suspicion(job)}") from None
            raise
        if (useless := self._useless) and len(useless) >= _MOST_UNANSWERED:
            raise BulkError(
                f"Each of the first {len(useless)} answers failed. At line {useless[0].line}: "
                f"{useless[0].error}\nMend that and choose another --output, or add --keep-going."
            )
        self._rows -= len(job.results)
        self._bytes -= job.size
        if self._task.options.keep_going or not (job.unsettled or self._held):
            return job.results
        # While the model has answered nothing, a refusal says little about the row.
        self._held.append(job)
        if self.sender.known_good:
            self._try_held_again()
        elif (count := sum(len(held.results) for held in self._held)) >= _MOST_UNANSWERED:
            first = self._held[0].unsettled[0][0]
            raise BulkError(
                f"The model answered none of {count} rows, starting at line {first.line}. "
                f"{first.error}\nTo record them as failed and continue, add --keep-going."
            )
        return []

    def rest(self) -> list[Result]:
        """At the end, the results that stayed in doubt."""
        return [result for job in self._held for result in job.results]

    def close(self) -> None:
        self.sender.closed = True
        self._workers.close()

    def _suspicion(self, oldest: _Job) -> str:
        line = oldest.results[0].line
        if self._task.options.concurrency == self._task.batch_size == 1:
            return (
                f"The server was working only on the row at line {line}. If that row crashes it, "
                f"`--give-up-on {line}` records the row as failed without sending it."
            )
        return (
            f"If this happens again near line {line}, a row may be crashing the server. "
            "Add `--concurrency 1 --batch-size 1` to find out which."
        )

    def _try_held_again(self) -> None:
        while self._held:
            job = self._held.pop()
            self._submit(job)
            self._sent.appendleft(job)

    def _submit(self, job: _Job) -> None:
        job.future = self._workers.submit(partial(self._settle, job))
        self._rows += len(job.results)
        self._bytes += job.size

    def _settle(self, job: _Job) -> None:
        rows, job.unsettled = job.unsettled, []
        answers = self.sender.answers([payload for _, payload in rows]) if rows else []
        for (result, payload), answer in zip(rows, answers, strict=True):
            if isinstance(answer, Failure):
                result.error = answer.reason
                if not answer.proven:
                    job.unsettled.append((result, payload))
            else:
                self._task.settle(result, answer)
                if result.error is None:
                    self._useless = None
                elif (useless := self._useless) is not None:
                    useless.append(result)

    def remember(self, row: Any, *, typed: bool) -> None:
        """Note a row that the model answered in an earlier run."""
        self._useless = None
        with suppress(InferenceError):  # Its file may be gone.
            answered = row if isinstance(row, Result) else Result(0, row)
            self.sender.known_good = self._task.payload(answered, typed=typed)
