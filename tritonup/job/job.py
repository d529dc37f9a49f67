"""The course of a job: find or deploy a server, do the work, and leave."""

import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from tritonup import wake
from tritonup.client import Client, connect, require_served
from tritonup.errors import DeployError, InferenceError, TritonupError
from tritonup.guard import words
from tritonup.job import deploy
from tritonup.job.model import JobModel, from_repository
from tritonup.job.rented import RentedJobServer
from tritonup.job.roster import Roster
from tritonup.job.server import Departure, Fate, JobServer, Standing
from tritonup.job.signals import Stopped, StopSignals
from tritonup.job.unrented import UnrentedServer
from tritonup.ops.running import Running
from tritonup.progress import OnProgress
from tritonup.redaction import redact
from tritonup.stack import Stack
from tritonup.targets import TARGETS, Outputs, target_of

_RETRY_SECONDS = 3
# A server may bill during the wait. Another job's `up` can take as long as SageMaker does.
_LOCK_PATIENCE_SECONDS = {Standing.SHARED: 3600}
_USUAL_LOCK_PATIENCE_SECONDS = 1200
_TURN_SECONDS = 120
_LOST = "Something else deleted the server: the cost guard, `tritonup reap` or a person."


@dataclass(frozen=True)
class Ending:
    """How a job ended. Without `error` or `stopped_by`, its work was done."""

    departure: Departure
    seconds: float
    leaving_seconds: float = 0
    error: str = ""
    stopped_by: signal.Signals | None = None
    month: tuple[float, float] | None = None
    """The stack's spend this month, and its budget, if it has one."""


class Job:
    """Making one looks at the stack, and rents nothing. End it by `run` or `without_server`."""

    def __init__(
        self,
        stack: Stack,
        model: str,
        *,
        version: str = "",
        signals: StopSignals | None = None,
        report: OnProgress,
    ) -> None:
        self.stack, self.report, self.began = stack, report, time.time()
        self.deployed_from: float | None = None
        """When the job began to bring the stack up, if it had to."""
        self.rows = self.tokens = 0
        """What the work has done, for the stack's monthly record."""
        self._signals, self._roster = signals or StopSignals(), Roster(stack)
        target = TARGETS[stack.settings().target]
        self.outputs: Outputs = stack.outputs()
        if (deployed := target_of(self.outputs)) not in (None, target):
            raise DeployError(
                f"The stack `{stack.name}` was deployed to `{deployed and deployed.name}`, and its "
                f"file now says `{target.name}`. Run `pulumi destroy` or `pulumi up` first."
            )
        kind = RentedJobServer if target.cloud else UnrentedServer
        self._server: JobServer = kind(stack, self._roster, report)
        self._standing = self._server.look()
        self._wanted = model, version

    @cached_property
    def model(self) -> JobModel:
        """Raises unless the stack serves it, or would."""
        return self._find_model(*self._wanted)

    @property
    def found_serving(self) -> bool:
        """Whether the server is the user's own, which no job starts or deletes."""
        return self._standing == Standing.SERVING

    @property
    def started_server(self) -> bool:
        """Whether the job found none, and so went through a whole start-up."""
        return self.deployed_from is not None and self._standing == Standing.NO_SERVER

    def run(self, work: Callable[[Client], None]) -> Ending:
        """`work` must be able to start again. Its failure is in the result, and is not raised."""
        error, stopped = "", False
        try:
            try:
                self._serve(work)
            except TritonupError:
                if self._signals.first or not self._server.lost_to_a_job():
                    raise
                self.report("The server was being deleted as this job joined it. Starting another.")
                self._serve(work)
        except TritonupError as failure:
            error, stopped = str(failure), True
        except Exception:
            error, stopped = traceback.format_exc(), True
        except Stopped:
            stopped = True
        finally:
            leaving = time.time()
            departure = self._leave()
        # A Ctrl-C also ends the programs that this one runs, and their errors are not the cause.
        stopped_by, now = self._signals.first if stopped else None, time.time()
        error, month = "" if stopped_by else error, self._close_month()
        return Ending(departure, now - self.began, now - leaving, error, stopped_by, month)

    def without_server(self) -> Ending:
        """For a job that is refused or needs none. It still deletes the server of a dead job."""
        if self._standing != Standing.ABANDONED:
            return Ending(Departure(Fate.NONE, "No server was needed."), time.time() - self.began)
        return Ending(self._leave(), time.time() - self.began, month=self._close_month())

    def require_server(self) -> None:
        """For work to call often, so that it need not wait out its patience with a lost server."""
        if self._server.is_lost():
            raise InferenceError(_LOST)

    def hardware(self) -> str:
        return Running(self.stack, self.stack.settings().target, self.outputs).hardware()

    def _find_model(self, name: str, version: str) -> JobModel:
        if not self.found_serving:
            return from_repository(self.stack, name, version)
        if self.outputs.get(wake.OUTPUT):  # The input is checked before a GPU is woken.
            with suppress(TritonupError):
                model = from_repository(self.stack, name, version)
                if model.release == self.outputs.get("release"):
                    return model
        try:
            with connect(self.outputs) as client:
                require_served(self.outputs, name)
                return JobModel(name, client.signature(name, version=version), client.release)
        except InferenceError as error:
            raise InferenceError(
                f"{error}\nThe stack `{self.stack.name}` has a server that no job started, so "
                "`run` neither changes nor deletes it. `pulumi up` mends or updates it, and "
                "`pulumi destroy` ends it."
            ) from None

    def _close_month(self) -> tuple[float, float] | None:
        try:
            return self._server.close_month(self.rows, self.tokens)
        except TritonupError as failure:
            self.report(f"The month's record was not brought up to date. {redact(str(failure))}")
            return None

    def _serve(self, work: Callable[[Client], None]) -> None:
        name = self.model.name  # A wrong one is refused before anything is rented.
        self._bring_up()
        with self._signals.interrupting(), connect(self.outputs) as client:
            require_served(self.outputs, name)
            work(client)

    def _bring_up(self) -> None:
        waiting_since = None
        while not self._join():
            if not waiting_since and self._standing == Standing.ABANDONED:
                self.report("Taking over the server of a job that has died")
            elif not waiting_since:
                self.report(f"Starting the stack `{self.stack.name}`")
            began = time.time()
            holder = deploy.try_up(self._server, self._tick)
            with self._signals.interrupting():
                if not holder:
                    self.deployed_from, self.outputs = began, self.stack.outputs()
                    self._server.deployed(self.outputs)
                    return
                if not waiting_since:
                    waiting_since = time.monotonic()
                    self.report(f"Waiting for the stack. {holder}")
                patience = _LOCK_PATIENCE_SECONDS.get(self._standing, _USUAL_LOCK_PATIENCE_SECONDS)
                if time.monotonic() - waiting_since > patience:
                    raise DeployError(
                        f"The stack has been in use for {words.span(patience)}. {holder}\nIf no "
                        f"`pulumi` is at work on it, run `pulumi cancel --stack {self.stack.name}`."
                    )
                time.sleep(_RETRY_SECONDS)

    def _join(self) -> bool:
        """Whether the stack serves without an `up` of this job's."""
        with self._signals.interrupting():
            before = self._standing
            with self._roster.turn():
                self._roster.enter()
                self._standing = self._server.join()
            if self._standing not in (Standing.SERVING, Standing.SHARED):
                return False
            if not before == self._standing == Standing.SERVING:
                self.outputs = self.stack.outputs()
            if self._standing == Standing.SERVING:
                self.report("The stack is already serving, so the job will not deploy or delete it")
            elif self._answers():
                self._require_own_release()
                self.report("Sharing the server of another job")
            else:
                return False
            return True

    def _require_own_release(self) -> None:
        if self.outputs.get("release") != self.model.release:
            with self._roster.deploying:  # An `up` that is under way has yet to write them.
                self.outputs = self.stack.outputs()
        if self.outputs.get("release") != self.model.release:
            raise DeployError(
                "Another job is using the stack's server, and the models have changed since that "
                "job deployed them. Run this job when that one has ended, or on another stack."
            )

    def _answers(self) -> bool:
        if self._server.leads_to_it(self.outputs):
            with suppress(TritonupError), connect(self.outputs) as client:
                return bool(client.signature(self.model.name))
        return False

    def _tick(self) -> None:
        self._signals.check()
        if self._server.is_lost(deploying=True):
            raise DeployError(_LOST)

    def _leave(self) -> Departure:
        deadline = time.monotonic() + _TURN_SECONDS  # A suspended job may have the turn.
        with self._roster.turn(give_up=lambda: time.monotonic() > deadline):
            try:
                departure = self._server.leave()
                if departure.fate != Fate.SHARED:
                    self._roster.forget_ended()
                return departure
            except Exception as error:
                cause = str(error) if isinstance(error, TritonupError) else traceback.format_exc()
                return Departure(Fate.NOT_DELETED, self._server.not_deleted(cause))
            finally:
                self._roster.leave()
