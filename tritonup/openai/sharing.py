"""Send small requests that arrive together as one, since a call costs more than its rows."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Columns = Sequence[Sequence[bytes]]
Send = Callable[[Columns], Awaitable[NDArray[Any]]]
_Answer = asyncio.Future[NDArray[Any] | None]


@dataclass
class _Group:
    members: list[tuple[Columns, _Answer]] = field(default_factory=list)
    rows: int = 0


class Sharing:
    """Nothing waits for company: a group is what one turn of the event loop brings."""

    def __init__(self) -> None:
        self._open: dict[Hashable, _Group] = {}
        self._running: set[asyncio.Task[None]] = set()

    async def run(self, key: Hashable, most: int, send: Send, columns: Columns) -> NDArray[Any]:
        """Requests with the same `key` may share a call of at most `most` rows."""
        loop, rows = asyncio.get_running_loop(), len(columns[0])
        group = self._open.get(key)
        if group is None or group.rows + rows > most:
            group = self._open[key] = _Group()
            loop.call_soon(self._close, key, group, send)
        answer: _Answer = loop.create_future()
        group.members.append((columns, answer))
        group.rows += rows
        shared = await answer
        return await send(columns) if shared is None else shared

    def _close(self, key: Hashable, group: _Group, send: Send) -> None:
        self._open.pop(key, None)
        if len(group.members) == 1:
            _dismiss(group)
        else:
            self._running.add(task := asyncio.create_task(_send_together(group, send)))
            task.add_done_callback(self._running.discard)


async def _send_together(group: _Group, send: Send) -> None:
    """After a failure each goes alone, so that only the request at fault fails."""
    parts = zip(*(columns for columns, _ in group.members), strict=True)
    with suppress(Exception):
        rows = await send([[value for part in column for value in part] for column in parts])
        for columns, answer in group.members:
            own, rows = rows[: len(columns[0])], rows[len(columns[0]) :]
            if not answer.done():
                answer.set_result(own)
    _dismiss(group)


def _dismiss(group: _Group) -> None:
    for _, answer in group.members:
        if not answer.done():
            answer.set_result(None)
