"""What the commands do with a deployed stack, on any target."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass
from enum import StrEnum
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, TypeVar

from tritonup.errors import TritonupError, UnreachableError, UnsupportedError
from tritonup.front.companion import OUTPUT
from tritonup.guard.health import NOT_CHECKED, GuardHealth
from tritonup.guard.servers import RentedServer
from tritonup.ops import triton_status
from tritonup.ops.figures import Reading
from tritonup.ops.report import DeploymentStatus, DoorReport, Health, Spend
from tritonup.ops.server import Reader, ServerAddress, reading
from tritonup.progress import OnProgress
from tritonup.settings.base import ServerSettings
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.state import StackState
from tritonup.targets import CLOUDS, TARGETS, Feature, Outputs, target_of

if TYPE_CHECKING:  # gRPC is slow to import.
    from tritonup.repository import Model
    from tritonup.rollout.control import Control, GrpcControl
    from tritonup.tune.live import Files

# Pulumi and the clouds' APIs are slow, limit their calls, and change seldom.
SLOW_SECONDS = 30
_T = TypeVar("_T")


class LogSource(StrEnum):
    TRITON = "triton"
    GATEWAY = "gateway"
    GUARD = "guard"
    OPENAI = "openai"
    DOOR = "door"


@dataclass
class Running:
    """Making one gives the subclass of `target`. The defaults suit a Triton with open ports."""

    stack: Stack
    target: str
    outputs: Outputs

    def __new__(cls, stack: Stack, target: str, outputs: Outputs) -> "Running":
        return super().__new__(resolve_name(TARGETS[target].running) if target in TARGETS else cls)

    def __post_init__(self) -> None:
        self._open = ExitStack()
        self._reader: Reader | None = None
        self._before: Reading | None = None
        self._answers: dict[str, tuple[float, Any]] = {}

    @classmethod
    def of(cls, stack: Stack) -> "Running":
        """The outputs or the state tell the target, since the stack's file may have changed."""
        files = GuardedStack(stack)
        try:
            outputs = stack.outputs()
        except TritonupError:
            files.require_file()
            raise
        if known := target_of(outputs):
            return cls(stack, known.name, outputs)
        clouds = [CLOUDS[one.cloud] for one in files.recorded if one.cloud]
        rented = (name for name, target in TARGETS.items() if target.cloud in clouds)
        running = cls(stack, next(rented, files.target), outputs)
        running.outputs = running.outputs_of_failed_up(files.parsed_state)
        return running

    @property
    def address(self) -> str | None:
        """What clients call, once an `up` has finished."""
        return self.outputs.get("httpUrl")

    def outputs_of_failed_up(self, state: StackState) -> Outputs:
        """For a stack whose first `up` has not finished."""
        return self.outputs

    def require(self, output: str) -> Any:
        if not self.outputs.get(output):
            raise TritonupError(
                f"The stack `{self.stack.name}` serves nothing. Run `pulumi up` first."
            )
        return self.outputs[output]

    def require_front(self) -> str:
        """The base URL of OpenAI's API."""
        self.require_feature(Feature.OPENAI)
        self.require("httpUrl")
        if not self.outputs.get(OUTPUT):
            raise UnsupportedError(
                f"The stack `{self.stack.name}` runs no OpenAI front. If it serves a model "
                "repository, run `pulumi config set openai true` and `pulumi up`."
            )
        return str(self.outputs[OUTPUT])

    def require_feature(self, feature: Feature | None = None) -> None:
        if self.target not in TARGETS:
            self.stack.settings()  # Raises, and says what is wrong with `target`.
        if feature:
            TARGETS[self.target].require(feature)

    def observe(self, status: DeploymentStatus, interval: float) -> None:
        """Fill in the health and the figures. Rates are since the last call, or over `interval`."""
        if not status.address:
            status.health = Health.NOT_DEPLOYED
            return
        try:
            if self._reader is None:
                server = self._open.enter_context(self.reach())
                self._reader = self._open.enter_context(reading(server))
                self._before = triton_status.read_counters(self._reader)
                time.sleep(interval if self._before else 0)
            self._before = triton_status.observe(self._reader, status, self._before)
        except UnreachableError as error:
            self.close()
            status.health = Health.UNREACHABLE
            status.notes.append(str(error))

    def door(self) -> DoorReport | None:
        """How its front door stands, if it has one."""
        return None

    def tell_door(self, verb: str, report: OnProgress) -> DoorReport:
        """Return once the front door has carried out `wake`, `sleep` or `sleep-now`."""
        raise UnsupportedError(
            f"The stack `{self.stack.name}` has no front door, which `wakeOnRequest` makes. "
            "`tritonup docs wake` shows where and how."
        )

    def observed_servers(self) -> list[RentedServer] | None:
        """What bills, if `observe` has asked the cloud itself and has said what it found."""
        return None

    def logs(
        self, source: LogSource, *, lines: int, follow: bool, report: OnProgress
    ) -> Iterator[str]:
        raise UnsupportedError(f"The `{self.target}` target has no log.")

    def reach(self, *, wait: float = 0) -> AbstractContextManager[ServerAddress]:
        """Ports that answer on this computer. A host that is down gets `wait` seconds."""
        self.require("httpUrl")
        server = ServerAddress.from_outputs(self.outputs)
        if obstacle := server.obstacle():
            raise UnreachableError(obstacle)
        return nullcontext(server)

    def outputs_to_measure(self, report: OnProgress) -> Outputs:
        """Outputs that lead to one Triton, whose statistics then cover every request."""
        return self.outputs

    def control(self) -> AbstractContextManager[tuple["Control", "Files"]]:
        """Triton's model control, which its clients cannot reach."""
        raise UnsupportedError(f"The `{self.target}` target has no model control.")

    def grpc(self, address: str) -> "GrpcControl":
        """For `control`."""
        from tritonup.rollout.control import GrpcControl

        settings = self.stack.settings()
        assert isinstance(settings, ServerSettings)
        return GrpcControl(address, load_seconds=settings.load_timeout.total_seconds())

    def model_config(self, model: "Model") -> dict[str, Any]:
        """What a client will be told of the model, as far as its files show that."""
        from tritonup.client.declared import completed_config

        return completed_config(model)

    def hardware(self) -> str:
        """What the models run on, to follow "on"."""
        from tritonup.check.profile import profile_for

        profile = profile_for(self.stack.settings(), ())
        if gpus := profile.gpus:
            return f"a server with {gpus.count} {gpus.card} GPU{'s' * (gpus.count > 1)}"
        return f"a server {'whose GPU is not known' if profile.has_gpu else 'without a GPU'}"

    def scrape_job(self, label: str) -> str | None:
        """Prometheus's job, if it must find the servers by itself."""
        return None

    def watchdog_health(
        self, now: Callable[[], float], login: Outputs | None = None
    ) -> GuardHealth:
        """Of the host that serves, or that `login` leads to. `now` is the cloud's clock."""
        return GuardHealth(NOT_CHECKED, "The server has no watchdog.")

    def watchdog_spend(self, clock_offset: float) -> Spend | None:
        """What the server that `observe` has reached says itself, which takes no credentials."""
        with suppress(UnreachableError):
            if self._reader:
                scratch = DeploymentStatus(self.stack.name, self.target, Health.READY)
                return triton_status.guard_spend(self._reader, scratch, clock_offset)
        return None

    def seldom(self, name: str, ask: Callable[[], _T]) -> _T:
        """The answer of `ask`, or the one that it gave under this name a moment ago."""
        if name not in self._answers or time.monotonic() - self._answers[name][0] > SLOW_SECONDS:
            self._answers[name] = (time.monotonic(), ask())
        answer: _T = self._answers[name][1]
        return answer

    def close(self) -> None:
        self._open.close()
        self._reader = None
