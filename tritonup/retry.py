"""Try again after a failure that will pass."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from tritonup.lazy import LazyModule

if TYPE_CHECKING:
    import stamina
else:
    stamina = LazyModule("stamina")


# Callers say what they wait for. Without a handler, each retry would also print a bare log line.
logging.getLogger("stamina").addHandler(logging.NullHandler())


def attempts(
    on: type[Exception] | Callable[[BaseException], bool | float],
    *,
    seconds: float | None,
    most: int | None = None,
    pause: float = 1,
    longest_pause: float | None = None,
) -> Iterable[stamina.Attempt]:
    """Use each in a `with`. The pause doubles up to `longest_pause`; `on` may return its own."""
    return stamina.retry_context(
        on, most, seconds, wait_initial=pause, wait_max=longest_pause or pause, wait_jitter=pause
    )
