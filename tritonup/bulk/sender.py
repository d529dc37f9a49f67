"""Get an answer for each row, or find out whether the row or the server is at fault."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import stamina

from tritonup.bulk.options import BulkError
from tritonup.bulk.task import Output, Payload, Task
from tritonup.bulk.workers import Gate
from tritonup.client.errors import RefusedError, TooSlowError
from tritonup.errors import InferenceError, UnreachableError

T = TypeVar("T")
_PASSING = (408, 429, 502, 503, 504)
_NOT_ALLOWED = (401, 403)
# Triton says these with a status of 400 or 500, or inside a stream.
_MODEL_AWAY = re.compile(
    r"Request for unknown model|has no available versions|is not at ready state"
    r"|Server (is )?not ready|Server is stopping|Exceeds maximum queue size"
)


@dataclass(frozen=True)
class Failure:
    reason: str
    proven: bool
    """Whether the server answered another row just before and after."""


class Sender:
    """Shared by the threads of one run."""

    def __init__(self, task: Task, gate: Gate) -> None:
        self._task, self._gate = task, gate
        self.known_good: Payload | None = None
        """A row that the model has answered. If it fails too, the fault is the server's."""
        self.trouble = ""
        """The failure that is being waited out, if any."""
        self.closed = False
        self._fatal = ""

    def answers(self, rows: Sequence[Payload]) -> list[Output | Failure]:
        """Raises `BulkError` when the server stays away."""
        try:
            return [*self._patiently(lambda: self._send(rows))]
        except InferenceError as error:
            # A 400 is about this request. Anything else may come from another in Triton's batch.
            own = isinstance(error, RefusedError) and error.status == 400
            shared = self._task.signature.batched and not own
            alone = shared or isinstance(error, TooSlowError)
        if len(rows) > 1:
            half = len(rows) // 2
            return self.answers(rows[:half]) + self.answers(rows[half:])
        return [self._patiently(lambda: self._judge(rows[0], alone=alone))]

    def _send(self, rows: Sequence[Payload]) -> list[Output]:
        with self._gate.taken(len(rows)):
            self._require_running()
            outputs = self._task.send(rows)
        self.known_good, self.trouble = rows[0], ""
        return outputs

    def _judge(self, row: Payload, *, alone: bool) -> Output | Failure:
        with self._gate.taken(self._gate.capacity if alone else 1):
            self._require_running()
            proven = self._check_server()
            try:
                (output,) = self._task.send([row])
            except InferenceError as error:
                if _will_pass(error) or _is_fatal(error):
                    raise
                self._check_server()
                return Failure(str(error), proven)
        self.known_good, self.trouble = row, ""
        return output

    def _check_server(self) -> bool:
        if self.known_good is None:
            return False
        try:
            self._task.probe(self.known_good)
        except InferenceError as error:
            raise UnreachableError(
                f"The model fails on a row that it has answered. {error}"
            ) from None
        self.trouble = ""
        return True

    def _patiently(self, call: Callable[[], T]) -> T:
        patience = self._task.options.patience
        try:
            try:
                return call()  # Patience counts from the first failure, not from the queueing.
            except InferenceError as error:
                if not patience or not self._worth_waiting(error):
                    raise
            retry = stamina.RetryingCaller(attempts=None, timeout=patience, wait_jitter=0.5)
            return retry(self._worth_waiting, call)
        except InferenceError as error:
            if _will_pass(error):
                self._fatal = f"Gave up on the server after {patience:g} s. {error}"
            elif _is_fatal(error):
                self._fatal = str(error)
            else:
                raise
        raise BulkError(self._fatal)

    def _worth_waiting(self, error: BaseException) -> bool:
        if _will_pass(error):
            self.trouble = str(error)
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


def _is_fatal(error: BaseException) -> bool:
    return isinstance(error, RefusedError) and error.status in _NOT_ALLOWED
