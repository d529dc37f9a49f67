"""Get an answer for each row, or find out whether the row or the server is at fault."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from tritonup.bulk.options import BulkError
from tritonup.bulk.task import Output, Payload, Task
from tritonup.bulk.workers import Gate
from tritonup.client import HttpClient
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.errors import InferenceError, UnreachableError
from tritonup.retry import attempts

T = TypeVar("T")
_PASSING = (408, 429, 502, 503, 504)
# 402 and 424 are a front door that may not start a server, such as when the month is used up.
_NOT_ALLOWED = (401, 402, 403, 424)
_BUSY = (408, 429)
_CRASHES_TO_BLAME_A_ROW = 2
_MOST_BLAMED_IN_A_ROW = 5
# Instances take turns, so this many requests meet a dead one among as many.
_PROBES_AFTER_A_DEATH = 8
_PROCESS_DIED = re.compile(r"Stub process .* is not healthy")
# Triton says these with a status of 400 or 500, or inside a stream.
_MODEL_AWAY = re.compile(
    r"Request for unknown model|has no available versions|is not at ready state"
    r"|Server (is )?not ready|Server is stopping|Exceeds maximum queue size"
    rf"|{_PROCESS_DIED.pattern}"
)


@dataclass(frozen=True)
class Failure:
    reason: str
    proven: bool
    """Whether the server answered another row just before and after."""


class _CrashError(Exception):
    """The server answered a known row just before a request, and not just after."""


class Sender:
    """Shared by the threads of one run."""

    def __init__(self, task: Task, gate: Gate) -> None:
        self._task, self._gate = task, gate
        self.known_good: Payload | None = None
        """A row that the model has answered. If it fails too, the fault is the server's."""
        self.trouble = ""
        """The failure that is being waited out, if any."""
        self.closed = False
        self.gave_up = False
        """Whether the run ends because the server stayed away."""
        self._fatal = ""
        self._crashes = self._blamed = self._answered = 0
        self._process_died = self._limited = False

    def answers(self, rows: Sequence[Payload]) -> list[Output | Failure]:
        """Raises `BulkError` when the server stays away."""
        try:
            return [*self._patiently(partial(self._send, rows), partial(self._resend, rows))]
        except _CrashError:
            return [self._verdict(row, alone=True) for row in rows]
        except InferenceError as error:
            # A 400 is about this request. Anything else may come from another in Triton's batch.
            # A SageMaker endpoint with several models makes every error a 400.
            direct = isinstance(self._task.client, HttpClient)
            own = direct and isinstance(error, RefusedError) and error.status == 400
            shared = self._task.signature.batched and not own
            alone = shared or isinstance(error, TooSlowError)
        if len(rows) > 1:
            half = len(rows) // 2
            return self.answers(rows[:half]) + self.answers(rows[half:])
        return [self._verdict(rows[0], alone=alone)]

    def _send(self, rows: Sequence[Payload]) -> list[Output]:
        with self._gate.taken(len(rows)):
            self._require_running()
            outputs = self._task.send(rows)
        self._note_answer(rows)
        return outputs

    def _note_answer(self, rows: Sequence[Payload]) -> None:
        self.known_good, self.trouble, self._blamed = rows[0], "", 0
        self._answered += 1

    def _resend(self, rows: Sequence[Payload]) -> list[Output]:
        with self._gate.taken(len(rows)):
            self._require_running()
            # A probe would use up each request that a key's limit allows.
            return self._watched(rows, was_up=not self._limited and self._check_server())

    def _verdict(self, row: Payload, *, alone: bool) -> Output | Failure:
        crashes = 0
        while True:
            try:
                judge = partial(self._judge, row, alone=alone)
                return self._patiently(judge, judge)
            except _CrashError as crash:
                crashes, alone = crashes + alone, True
                if crashes == _CRASHES_TO_BLAME_A_ROW:
                    return self._blame(crash)

    def _blame(self, crash: _CrashError) -> Failure:
        self._blamed += 1
        if self._blamed >= _MOST_BLAMED_IN_A_ROW:
            self._fatal = (
                f"The server went down on each of {self._blamed} rows, so the fault is probably "
                f"in the model. Run `tritonup logs` to see why. {crash}"
            )
            raise BulkError(self._fatal)
        return Failure(f"The server went down twice when sent only this row. {crash}", True)

    def _judge(self, row: Payload, *, alone: bool) -> Output | Failure:
        with self._gate.taken(self._gate.capacity if alone else 1):
            self._require_running()
            proven = self._check_server()
            try:
                (output,) = self._watched([row], was_up=proven)
            except InferenceError as error:
                if _will_pass(error) or _is_fatal(error):
                    raise
                return Failure(str(error), proven)
        return output

    def _watched(self, rows: Sequence[Payload], *, was_up: bool) -> list[Output]:
        """Send the rows, and if that fails, see whether the server has gone with them."""
        try:
            outputs = self._task.send(rows)
        except InferenceError as error:
            if not (_is_fatal(error) or _is_busy(error)):
                try:
                    self._check_server()
                except InferenceError as after:
                    if not was_up or _is_fatal(after) or _is_busy(after):
                        raise
                    self._crashes += 1
                    raise _CrashError(error) from None
            raise
        self._note_answer(rows)
        return outputs

    def _check_server(self) -> bool:
        if self.known_good is None:
            return False
        try:
            # A Python model that has lost one instance goes on answering from the others.
            for _ in range(_PROBES_AFTER_A_DEATH if self._process_died else 1):
                self._task.probe(self.known_good)
        except InferenceError as error:
            if _will_pass(error) or _is_fatal(error):
                raise
            raise UnreachableError(
                f"The model now fails on a row that it answered earlier. {error}"
            ) from None
        # Other clients take turns too, but a host's gateway knows for certain.
        client, model = self._task.client, self._task.model
        if self._process_died and isinstance(client, HttpClient) and not client.ready(model):
            raise UnreachableError(f"`{model}` has lost a process, and is not ready again yet.")
        self.trouble = ""
        return True

    def _patiently(self, call: Callable[[], T], again: Callable[[], T]) -> T:
        patience = self._task.options.patience
        try:
            try:
                return call()  # Patience counts from the first failure, not from the queueing.
            except InferenceError as error:
                if not patience or not self._worth_waiting(error):
                    raise
            while True:
                crashes, answered = self._crashes, self._answered
                try:
                    for attempt in attempts(
                        self._worth_waiting, seconds=patience, pause=0.1, longest_pause=5
                    ):
                        with attempt:
                            return again()
                except InferenceError as error:
                    # A crash means that the server was back meanwhile, so the wait starts anew.
                    # So it does while other rows take the turns that a key's limit gives.
                    outrun = self._limited and answered != self._answered
                    if not (_will_pass(error) and (outrun or crashes != self._crashes)):
                        raise
        except InferenceError as error:
            if _will_pass(error):
                self._fatal = f"Gave up on the server after {patience:g} s. {error}"
                self.gave_up = not _is_busy(error)
            elif _is_fatal(error):
                self._fatal = str(error)
            else:
                raise
        raise BulkError(self._fatal)

    def _worth_waiting(self, error: BaseException) -> bool:
        if _will_pass(error):
            self.trouble = str(error)
            self._limited = isinstance(error, RefusedError) and error.status == 429
            self._process_died |= _PROCESS_DIED.search(str(error)) is not None
        return _will_pass(error)

    def _require_running(self) -> None:
        if self.closed or self._fatal:
            raise BulkError(self._fatal or "The run was stopped.")


def _will_pass(error: BaseException) -> bool:
    if isinstance(error, UnreachableError):
        return not isinstance(error, TooSlowError)  # Slowness can be the row's own.
    status = error.status if isinstance(error, RefusedError) else 0
    return isinstance(error, InferenceError) and (
        status in _PASSING or _MODEL_AWAY.search(str(error)) is not None
    )


def _is_busy(error: BaseException) -> bool:
    return isinstance(error, RefusedError) and (
        error.status in _BUSY or "Exceeds maximum queue size" in str(error)
    )


def _is_fatal(error: BaseException) -> bool:
    return isinstance(error, RefusedError) and error.status in _NOT_ALLOWED
