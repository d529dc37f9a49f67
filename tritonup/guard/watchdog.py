"""The guard on a rented host. A systemd timer runs it again and again until the host is gone."""

import json
import pkgutil
import sys
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from tritonup.guard import metrics, notify, policy, usage
from tritonup.guard.errors import CredentialsError, ForeignError, GuardError, LedgerError
from tritonup.guard.leases import Leases
from tritonup.guard.ledger import Ledger

VERSION_1_TARGET = "digitalocean"  # Its callers name none.
# The last report gets this long, out of the budget's reserve, before the deletion goes ahead.
_REPORT_SECONDS = 2
_OVERDUE_SECONDS = 600


@dataclass(frozen=True)
class Config:
    """What arming tells the watchdog. The limits are not here: it reads them from the tags."""

    droplet_id: int | str
    """Also `server_id`."""
    deployment_id: str
    api_url: str
    token: str = field(repr=False)
    notify_url: str | None = field(repr=False)
    state_file: str
    metrics_url: str
    inference_address: str
    """Addresses or networks, between spaces."""
    activity_files: list[str]
    metrics_file: str | None = None
    target: str = VERSION_1_TARGET

    @property
    def server_id(self) -> int | str:
        return self.droplet_id


class OwnServer(Protocol):
    """This host in its cloud's API. A target's `watchdog.py` makes one from a `Config`."""

    name: str
    addresses: Collection[str]

    def check(self) -> None:
        """Raise `GuardError` unless the token can read this server's limits and delete it."""

    def read(self) -> bool:
        """Ask the cloud about it. False means that it is gone."""

    def now(self) -> float:
        """The cloud's time."""

    def ledger(self, last_tags: list[str]) -> Ledger:
        """As last read. Keep good tags in `last_tags`, for when someone damages the real ones."""

    def leases(self) -> Leases:
        """As last read. It is asked only of a server that jobs rented."""

    def settle(self, ledger: Ledger, when: float) -> None:
        """Enter in the monthly record that it is gone by `when`. Asked only with an allowance."""

    def leave_report(self, ledger: Ledger, verdict: policy.Verdict, now: float) -> None:
        """Store why it goes, in a place that outlives it."""

    def delete(self) -> None: ...


@dataclass
class State:
    """What one run leaves for the next, across reboots. Its loss only repeats a notice."""

    last_used: float = 0
    finished_requests: float = 0
    tags: list[str] = field(default_factory=list)
    told: list[str] = field(default_factory=list)
    told_of_failure: bool = False
    ending_revision: int | None = None
    clock_offset: float = 0
    """The seconds by which the cloud's clock was last seen to be ahead of the host's."""
    settled_until: float = 0

    @classmethod
    def load(cls, path: Path) -> "State":
        try:
            return cls(**json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError):
            return cls()

    def save(self, path: Path) -> None:
        text, draft = json.dumps(asdict(self)), path.with_suffix(".new")
        try:
            draft.write_text(text)
            draft.replace(path)
        except OSError:
            # On a full disk, the file's own block still takes it. Otherwise the stale count of
            # requests would pass for use for ever. Failing that too must not stop a teardown.
            with suppress(OSError), path.open("r+") as file:
                file.write(text)
                file.truncate()


def main() -> None:
    """`run CONFIG` applies the policy once. `check CONFIG` proves that it could."""
    command, path = sys.argv[1:]
    config = Config(**json.loads(Path(path).read_bytes()))
    try:
        if command == "check":
            check(config)
        else:
            run(config, time.time())
    except GuardError as error:
        sys.exit(str(error))


def check(config: Config) -> None:
    _own_server(config).check()


def run(config: Config, now: float) -> None:
    """`now` is by the host's clock. All that is judged and stored is by the cloud's."""
    state, server = State.load(Path(config.state_file)), _own_server(config)
    try:
        try:
            exists = server.read()
            state.clock_offset = round(server.now() - time.time())
        finally:  # Use counts also while the API is away.
            now += state.clock_offset
            _note_use(config, state, now)
        if exists:
            _enforce(config, server, state, now)
        state.told_of_failure = False
    except (CredentialsError, ForeignError, LedgerError) as error:
        text = f"{server.name.capitalize()} cannot delete itself, and goes on billing. {error}"
        state.told_of_failure = state.told_of_failure or notify.send(config.notify_url, text)
        raise
    finally:
        state.save(Path(config.state_file))


def _own_server(config: Config) -> OwnServer:
    make = pkgutil.resolve_name(f"tritonup.targets.{config.target}.watchdog:OwnServer")
    server: OwnServer = make(config)
    return server


def _note_use(config: Config, state: State, now: float) -> None:
    used = usage.connected_from(config.inference_address)
    if requests := usage.scrape(config.metrics_url):
        # The counters start again with Triton, so a fall to anything but zero is use too.
        used |= requests.under_way > 0 or requests.finished not in (0, state.finished_requests)
        state.finished_requests = requests.finished
    step = usage.last_touched(map(Path, config.activity_files)) + state.clock_offset
    state.last_used = now if used else min(now, max(state.last_used, step))


def _enforce(config: Config, server: OwnServer, state: State, now: float) -> None:
    ledger = server.ledger(state.tags)
    # A copy made from a snapshot runs this too, and its idleness says nothing of the original.
    original = usage.is_here(server.addresses) or not server.addresses
    last_used, leases = state.last_used if original else None, None
    if ledger.leased:
        leases = server.leases()
    verdict = policy.decide(ledger, now, last_used=last_used, leases=leases)
    metrics.publish(config.metrics_file, ledger, verdict, now)
    if state.ending_revision != ledger.revision:
        if not verdict.due:
            state.told = notify.warn(config.notify_url, ledger, verdict, now, state.told)
            return
        state.ending_revision, state.settled_until = ledger.revision, now + ledger.margin
        state.save(Path(config.state_file))
        _report(config, server, ledger, verdict, int(now))
    elif now > state.settled_until:  # It has outlived its report, so the month must count more.
        state.settled_until = now + _OVERDUE_SECONDS
        _settle_meanwhile(server, ledger, state.settled_until).join(_REPORT_SECONDS)
    server.delete()


def _settle_meanwhile(server: OwnServer, ledger: Ledger, when: float) -> threading.Thread:
    def settle() -> None:
        with suppress(GuardError):
            if ledger.allowance:
                server.settle(ledger, when)

    thread = threading.Thread(target=settle, daemon=True)
    thread.start()
    return thread


def _report(
    config: Config, server: OwnServer, ledger: Ledger, verdict: policy.Verdict, now: int
) -> None:
    """Say why, when and at what spend, in places that outlive the server."""

    def leave_report() -> None:
        with suppress(GuardError):
            server.leave_report(ledger, verdict, now)

    text = notify.starting(ledger, server.name, verdict.cause, now)
    text += f" `tritonup cost --stack {ledger.identity.stack}` confirms that it is gone."
    print(text, flush=True)
    deadline = time.monotonic() + _REPORT_SECONDS
    tagging = threading.Thread(target=leave_report, daemon=True)
    tagging.start()
    settling = _settle_meanwhile(server, ledger, now + ledger.margin)
    for thread in (notify.send_meanwhile(config.notify_url, text), tagging, settling):
        thread.join(max(0, deadline - time.monotonic()))
