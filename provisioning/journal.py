"""Read a unit's log from a host's journal."""

import json
import shlex
import time
from collections.abc import Iterator, Sequence

from provisioning.connection import Access, HostUnreachableError, Remote, connect
from tritonup.progress import OnProgress

_RECONNECT_SECONDS = 300
_WAIT_SECONDS = 20
_PAUSE_SECONDS = 0.5
_MOST_AT_ONCE = 5000
# Without `--all`, a long message comes as null.
_AS_JSON = "--all --output=json --output-fields=MESSAGE"


def log_lines(
    access: Access, matches: Sequence[str], *, lines: int, follow: bool, report: OnProgress
) -> Iterator[str]:
    """The last entries, and with `follow` those to come, of which a broken link loses none.

    `matches` are the arguments by which `journalctl` chooses them.
    """
    journal = f"journalctl --quiet --no-pager {shlex.join(matches)}"
    cursor, started = None, False
    while True:
        with connect(access, wait=_RECONNECT_SECONDS if started else 0) as remote:
            if not started:
                # One at least, for its cursor.
                entries = _entries(remote, f"{journal} {_AS_JSON} --lines={max(lines, 1)}")
                cursor, started = entries[-1][0] if entries else None, True
                yield from (text for _, text in entries if lines)
            try:
                while follow:
                    if entries := _entries(remote, _awaiting(journal, cursor)):
                        cursor = entries[-1][0]
                    yield from (text for _, text in entries)
                    time.sleep(_PAUSE_SECONDS)
                return
            except HostUnreachableError:
                report(f"Lost the connection to {access.address}; trying again.")


def _awaiting(journal: str, cursor: str | None) -> str:
    """A script that waits on the host for the next entry, so a quiet log takes few commands."""
    journal += f" --after-cursor={shlex.quote(cursor)}" if cursor else " --no-tail"
    return (
        f"read -r _ < <(exec timeout {_WAIT_SECONDS} {journal} --follow) && kill $! || true; "
        f"head -n {_MOST_AT_ONCE} < <({journal} {_AS_JSON})"
    )


def _entries(remote: Remote, script: str) -> list[tuple[str, str]]:
    """Each entry's cursor and text."""
    done = remote.run(script, doing="read the journal", timeout=120)
    # A login script may print lines of its own.
    entries = [json.loads(line) for line in done.stdout.split("\n") if line.startswith("{")]
    return [(entry["__CURSOR"], _text(entry.get("MESSAGE"))) for entry in entries]


def _text(message: object) -> str:
    # One with control characters comes as a list of bytes.
    if isinstance(message, list) and all(isinstance(byte, int) for byte in message):
        return bytes(message).decode(errors="replace")
    return str(message or "")
