"""A ledger in DigitalOcean's tags, which are bare names, compared without regard to case.

    tritonup:<id>
    tritonup:<id>:project:<name>
    tritonup:<id>:stack:<name>
    tritonup:<id>:v1:r2:s…              the whole ledger; the highest revision counts
    tritonup:<id>:ended:<cause>:v1:…    a droplet's last report, attached to nothing
    tritonup:<id>:paused:v1:…           the ledger while `up` is between two droplets, likewise
    tritonup:<id>:lease:<job>:<time>    a job holds the droplet until then

Tags change one at a time, and Pulumi's provider removes before it adds. So a change adds one tag
and keeps the one that it supersedes, and every state in between reads as the old or the new ledger.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tritonup.guard import records
from tritonup.guard.errors import LedgerError
from tritonup.guard.ledger import ID_PATTERN, Identity, Ledger

_DEPLOYMENT = re.compile(f"tritonup:({ID_PATTERN})")
_LEASE = re.compile(f"({ID_PATTERN}):([0-9]{{1,12}})")
_ESCAPES = {"_": "__", ".": "_-"} | {chr(n): f"_{chr(n).lower()}" for n in range(65, 91)}
_UNESCAPES = {escaped: plain for plain, escaped in _ESCAPES.items()}
_LONGEST_NAME = 100  # Pulumi's own limit, which also keeps an escaped name within a tag.


@dataclass(frozen=True)
class Ending:
    """What a droplet reported as it began to delete itself, under this `revision` of its ledger."""

    cause: str
    when: int
    spent_usd: float
    droplet_id: int
    revision: int


def deployment_tag(deployment_id: str) -> str:
    """The tag that every deletion must match. The deployment's other tags start with it."""
    return f"tritonup:{deployment_id}"


def belongs(tag: str, deployment_id: str) -> bool:
    return f"{tag.lower()}:".startswith(f"{deployment_tag(deployment_id)}:")


def identities(tags: Sequence[str]) -> list[Identity]:
    """The deployments that `tags` name."""
    found = sorted({match[1] for tag in tags if (match := _DEPLOYMENT.fullmatch(tag.lower()))})
    return [_identity(tags, one) for one in found]


def encode(ledger: Ledger, live: Sequence[str] = ()) -> list[str]:
    """The tags for a droplet that has the tags `live`, of which leases and others' are kept."""
    identity = ledger.identity
    base = deployment_tag(identity.deployment_id)
    before = decode(identity, live)
    fixed = [
        base,
        f"{base}:project:{_escaped(identity.project)}",
        f"{base}:stack:{_escaped(identity.stack)}",
    ]
    if before == ledger and set(fixed) <= set(live):
        return list(live)
    superseded = [tag for tag, found in _ledgers(identity, live) if found == before != ledger]
    own = identity.deployment_id
    others = [tag for tag in live if not belongs(tag, own) or leases_in(own, [tag])]
    return [*others, *fixed, *superseded, _record(ledger)]


def decode(identity: Identity, tags: Sequence[str]) -> Ledger | None:
    """The newest ledger in `tags`, or `None` without any. Raises `LedgerError` if none reads."""
    # Two writers at once can give one revision twice. The text makes all readers pick the same.
    found = sorted(_ledgers(identity, tags), key=lambda x: (x[1].started, x[1].revision, x[0]))
    return found[-1][1] if found else None


def ledger_in(tags: Sequence[str], deployment_id: str) -> Ledger:
    """The ledger in tags that `encode` wrote."""
    ledger = decode(_identity(tags, deployment_id), tags)
    if ledger is None:
        raise LedgerError("The tags hold no limits. `pulumi up` writes them again.")
    return ledger


def encode_lease(deployment_id: str, job: str, ends: int) -> str:
    return f"{deployment_tag(deployment_id)}:lease:{job}:{ends}"


def leases_in(deployment_id: str, tags: Iterable[str]) -> dict[str, int]:
    """When each job's latest lease ends."""
    texts = _values(tags, f"{deployment_tag(deployment_id)}:lease:")
    found = filter(None, map(_LEASE.fullmatch, texts))
    return {match[1]: int(match[2]) for match in sorted(found, key=lambda match: int(match[2]))}


def encode_pause(ledger: Ledger) -> str:
    ledger = replace(ledger, allowance=None)  # The next droplet gets its own, and a tag is short.
    return f"{deployment_tag(ledger.identity.deployment_id)}:paused:{_fields(ledger)}"


def is_pause(tag: str, deployment_id: str) -> bool:
    return tag.lower().startswith(f"{deployment_tag(deployment_id)}:paused:")


def paused(deployment_id: str, tags: Sequence[str]) -> Ledger | None:
    """The ledger that the next droplet continues, unless a teardown has ended it since."""
    found = []
    for text in _values(tags, f"{deployment_tag(deployment_id)}:paused:"):
        with suppress(LedgerError):
            found.append(records.ledger_from(_identity(tags, deployment_id), records.read(text)))
    ended = max((ending.when for ending in endings(deployment_id, tags)), default=-1)
    current = [ledger for ledger in found if ledger.meter.since > ended]
    return max(current, key=lambda ledger: ledger.meter.since, default=None)


def encode_ending(deployment_id: str, ending: Ending) -> str:
    spent = records.micro(ending.spent_usd)
    fields = {"t": ending.when, "a": spent, "n": ending.droplet_id, "r": ending.revision}
    return f"{deployment_tag(deployment_id)}:ended:{ending.cause}:{records.write(fields)}"


def endings(deployment_id: str, tags: Iterable[str]) -> list[Ending]:
    """The reports among an account's tags, oldest first."""
    found = []
    for text in _values(tags, f"{deployment_tag(deployment_id)}:ended:"):
        cause, _, record = text.partition(":")
        with suppress(LedgerError, KeyError):
            fields = records.read(record)
            found.append(Ending(cause, fields["t"], fields["a"] / 1e6, fields["n"], fields["r"]))
    return sorted(found, key=lambda ending: ending.when)


def _record(ledger: Ledger) -> str:
    return f"{deployment_tag(ledger.identity.deployment_id)}:{_fields(ledger)}"


def _fields(ledger: Ledger) -> str:
    return records.write({**records.terms_fields(ledger), **records.meter_fields(ledger.meter)})


def _identity(tags: Sequence[str], deployment_id: str) -> Identity:
    project, stack = (_name(tags, deployment_id, kind) for kind in ("project", "stack"))
    return Identity(deployment_id, project, stack)


def _ledgers(identity: Identity, tags: Sequence[str]) -> list[tuple[str, Ledger]]:
    prefix = f"{deployment_tag(identity.deployment_id)}:"
    found, errors = [], []
    for text in _values(tags, prefix):
        if re.match("v[0-9]", text):
            try:
                found.append((prefix + text, records.ledger_from(identity, records.read(text))))
            except LedgerError as error:
                errors.append(error)
    if errors and not found:
        raise errors[0]
    return found


def _values(tags: Iterable[str], prefix: str) -> list[str]:
    return sorted(tag.lower()[len(prefix) :] for tag in tags if tag.lower().startswith(prefix))


def _escaped(name: str) -> str:
    allowed = re.sub(r"[^A-Za-z0-9_.-]", "-", name[:_LONGEST_NAME])
    return "".join(_ESCAPES.get(letter, letter) for letter in allowed)


def _name(tags: Sequence[str], deployment_id: str, kind: str) -> str:
    escaped = next(iter(_values(tags, f"{deployment_tag(deployment_id)}:{kind}:")), "")
    return re.sub("_.", lambda match: _UNESCAPES.get(match[0], match[0]), escaped)
