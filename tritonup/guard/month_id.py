"""Find the id of a stack's monthly record, also after `destroy` and a rename.

`destroy` empties the state, a stack's file is copied with its folder, and self-managed backends
before Pulumi 3.211 have no stack tags. But a stack's history of updates is its own, and follows it
through renames. So an `up` leaves a *claim* in the cloud, with the id, the stack's address and the
time. The id is that of the claim with this address, or of one made during an update of this stack.
"""

import hashlib
import json
import secrets
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from tritonup.guard.errors import GuardError
from tritonup.guard.month_record import MonthRecord, MonthStore
from tritonup.pulumi_command import run_pulumi
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.pulumi_cli import find_pulumi

OUTPUT = "monthId"
_CLAIMS = "stacks"
# A claim is renewed well before its update drops out of the part of the history that is read.
_UPDATES_READ, _UPDATES_FRESH = 50, 20
_CLAIMS_KEPT = 3


@dataclass(frozen=True)
class _Claim:
    month_id: str
    address: str
    project: str
    when: int

    def __str__(self) -> str:
        return f"{self.month_id}:{self.address}:{self.project}:{self.when}"


@dataclass(frozen=True)
class _Update:
    project: str
    """Empty unless the update had `monthlyBudgetUsd`."""
    start: float
    end: float


def new() -> str:
    return secrets.token_hex(6)


def claim_questions(stack: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The arguments with which `Search` runs Pulumi: for the stack's history, and for the login."""
    page = ("--page-size", str(_UPDATES_READ))
    return ("stack", "history", "--json", *page, "--stack", stack), ("whoami", "--json")


def record_of(guarded: GuardedStack, store: MonthStore) -> MonthRecord | None:
    """`None` if no `up` with `monthlyBudgetUsd` has run. It works after `destroy` too."""
    stack, project = guarded.stack, guarded.stack.project

    def ask(*arguments: str) -> str:
        command = [str(find_pulumi()), *arguments, "--non-interactive"]
        env = stack.environment()
        return run_pulumi(command, doing="read the stack", timeout=60, env=env, cwd=project.root)

    found = guarded.plain_outputs.get(OUTPUT)
    found = found or Search(store, ask, project.name, stack.name, project.root).find()
    return MonthRecord(store, found) if found else None


class Search:
    """`ask` runs Pulumi with some arguments. `stack` is as `--stack` takes it."""

    def __init__(
        self, store: MonthStore, ask: Callable[..., str], project: str, stack: str, root: Path
    ) -> None:
        self._store, self._ask = store, ask
        self._project, self._stack, self._root = project, stack, root
        self._for_history, self._for_login = claim_questions(stack)

    def find(self) -> str | None:
        # Only an id's newest claim gives its address, since a rename frees the former one.
        newest = {one.month_id: one for one in self._claims}
        here = [one for one in newest.values() if one.address == self._address]
        if here:
            return max(here, key=lambda one: one.when).month_id
        return next((one.month_id for one in self._made_during(self._updates)), None)

    def claim(self, month_id: str) -> None:
        """Call it during an update."""
        own = [one for one in self._claims if one.month_id == month_id]
        fresh = self._made_during(self._updates[:_UPDATES_FRESH])
        if own and own[-1].address == self._address and own[-1] in fresh:
            return
        # By this computer's clock, as the history is.
        claim = _Claim(month_id, self._address, _digest(self._project), int(time.time()))
        self._store.add(_CLAIMS, str(claim))
        with suppress(GuardError):
            for old in own[: 1 - _CLAIMS_KEPT]:
                self._store.remove(_CLAIMS, str(old))

    def _made_during(self, updates: Sequence[_Update]) -> list[_Claim]:
        """For each update, the first claim by a project of its name."""
        found = []
        for update in updates:
            during = (one for one in self._claims if update.start <= one.when <= update.end)
            found += [one for one in during if one.project == update.project][:1]
        return found

    @cached_property
    def _claims(self) -> list[_Claim]:
        """Oldest first."""
        found = []
        for text in self._store.texts(_CLAIMS):
            with suppress(ValueError):
                month_id, address, project, when = text.split(":")
                found.append(_Claim(month_id, address, project, int(when)))
        return sorted(found, key=lambda one: one.when)

    @cached_property
    def _updates(self) -> list[_Update]:
        """The finished ones, newest first."""
        history = json.loads(self._ask(*self._for_history))
        found = []
        for one in history or ():
            if one.get("endTime"):
                keys = [key for key in one.get("config") or () if key.endswith(":monthlyBudgetUsd")]
                claims = keys and one.get("kind") == "update"
                start, end = (datetime.fromisoformat(one[key]) for key in ("startTime", "endTime"))
                project = _digest(keys[0].partition(":")[0]) if claims else ""
                found.append(_Update(project, start.timestamp(), end.timestamp()))
        return found

    @cached_property
    def _address(self) -> str:
        login = json.loads(self._ask(*self._for_login))
        backend, owner = str(login["url"]).partition("?")[0].rstrip("/"), ""
        if backend.startswith("file://"):
            folder = self._root / Path(unquote(backend.removeprefix("file://"))).expanduser()
            backend = f"{socket.gethostname()}:{folder.resolve()}"
        elif backend.startswith("http"):
            owner = self._stack.partition("/")[0] if "/" in self._stack else login["user"]
        return _digest(backend, owner, self._project, self._stack.rpartition("/")[2])


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]
