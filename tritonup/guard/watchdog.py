"""The guard on a droplet. A systemd timer runs it again and again until the droplet is gone."""

import json
import sys
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tritonup.guard import droplet_tags, droplets, metrics, notify, policy, usage
from tritonup.guard.digitalocean import Api, ApiError, BadTokenError, ScopeError
from tritonup.guard.droplet_tags import Ending
from tritonup.guard.droplets import Droplet
from tritonup.guard.errors import ForeignError, GuardError, LedgerError
from tritonup.guard.ledger import Ledger

_PATIENCE_SECONDS = 20
# The last report gets this long, out of the budget's reserve, before the deletion goes ahead.
_REPORT_SECONDS = 2


@dataclass(frozen=True)
class Config:
    """What arming tells the watchdog. The limits are not here: it reads them from the tags."""

    droplet_id: int
    deployment_id: str
    api_url: str
    token: str = field(repr=False)
    notify_url: str | None = field(repr=False)
    state_file: str
    metrics_url: str
    inference_address: str
    activity_files: list[str]
    metrics_file: str | None = None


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
    """The seconds by which DigitalOcean's clock was last seen to be ahead of the host's."""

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
    """Raise `GuardError` unless the token sees this droplet and its limits, and may delete it."""
    api = Api(config.token, config.api_url)
    droplets.check_guard_token(api)
    droplet = droplets.read(api, config.droplet_id, config.deployment_id)
    if droplet is None:
        raise GuardError(
            f"`guardToken` does not see droplet {config.droplet_id}. "
            "Make it in the same DigitalOcean team as DIGITALOCEAN_TOKEN."
        )
    if droplet.ledger is None:
        raise LedgerError(f"Droplet {droplet.id} has no limits in its tags. Run `pulumi up` again.")


def run(config: Config, now: float) -> None:
    """`now` is by the host's clock. All that is judged and stored is by DigitalOcean's."""
    state = State.load(Path(config.state_file))
    api = Api(config.token, config.api_url, patience=_PATIENCE_SECONDS)
    try:
        try:
            droplet = droplets.read(api, config.droplet_id, config.deployment_id)
            state.clock_offset = round(api.now() - time.time())
        finally:  # Use counts also while the API is away.
            now += state.clock_offset
            _note_use(config, state, now)
        if droplet:
            _enforce(config, api, droplet, state, now)
        state.told_of_failure = False
    except (BadTokenError, ScopeError, ForeignError, LedgerError) as error:
        text = f"Droplet {config.droplet_id} cannot delete itself, and goes on billing. {error}"
        state.told_of_failure = state.told_of_failure or notify.send(config.notify_url, text)
        raise
    finally:
        state.save(Path(config.state_file))


def _note_use(config: Config, state: State, now: float) -> None:
    used = usage.connected_from(config.inference_address)
    if requests := usage.scrape(config.metrics_url):
        # The counters start again with Triton, so a fall to anything but zero is use too.
        used |= requests.under_way > 0 or requests.finished not in (0, state.finished_requests)
        state.finished_requests = requests.finished
    step = usage.last_touched(map(Path, config.activity_files)) + state.clock_offset
    state.last_used = now if used else min(now, max(state.last_used, step))


def _enforce(config: Config, api: Api, droplet: Droplet, state: State, now: float) -> None:
    ledger = droplet.metered(_ledger(droplet, state))
    # A copy made from a snapshot runs this too, and its idleness says nothing of the original.
    original = usage.is_here(droplet.addresses) or not droplet.addresses
    verdict = policy.decide(ledger, now, last_used=state.last_used if original else None)
    metrics.publish(config.metrics_file, ledger, verdict, now)
    if state.ending_revision != ledger.revision:
        if not verdict.due:
            state.told = notify.warn(config.notify_url, ledger, verdict, now, state.told)
            return
        state.ending_revision = ledger.revision
        state.save(Path(config.state_file))
        ending = Ending(
            str(verdict.cause), int(now), verdict.spent_usd, droplet.id, ledger.revision
        )
        _report(config, api, ledger, ending)
    api.delete_droplet(droplet.id)


def _ledger(droplet: Droplet, state: State) -> Ledger:
    """From the tags; if someone has removed or damaged those, the last that was read."""
    with suppress(LedgerError):
        if ledger := droplet.ledger:
            state.tags = list(droplet.tags)
            return ledger
    if ledger := droplet_tags.decode(droplet.identity, state.tags):
        return ledger
    raise LedgerError("Its tags hold no limits that can be read. Run `pulumi up` to write them.")


def _report(config: Config, api: Api, ledger: Ledger, ending: Ending) -> None:
    """Say why, when and at what spend, in places that outlive the droplet."""

    def leave_tag() -> None:
        with suppress(ApiError):
            api.create_tag(droplet_tags.encode_ending(config.deployment_id, ending))

    text = notify.starting(ledger, f"droplet {ending.droplet_id}", ending.cause, ending.when)
    text += f" `tritonup cost --stack {ledger.identity.stack}` confirms that it is gone."
    print(text, flush=True)
    deadline = time.monotonic() + _REPORT_SECONDS
    tagging = threading.Thread(target=leave_tag, daemon=True)
    tagging.start()
    for thread in (notify.send_meanwhile(config.notify_url, text), tagging):
        thread.join(max(0, deadline - time.monotonic()))
