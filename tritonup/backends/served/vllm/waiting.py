"""Lets Triton notice that the client of a waiting stream has left.

Triton watches an HTTP connection only from a request's first response on. A request that is not a
stream must get exactly one response, so nothing can be done for it.
"""

import time
from typing import Any

from .contract import Exchange
from .generation import Language

_SILENT_SECONDS = 1


class WatchedExchange(Exchange):
    """A stream that gets no tokens sends an empty response now and then. NVIDIA's doesn't."""

    def __init__(self, request: Any, sender: Any, language: Language) -> None:
        super().__init__(request, sender, language)
        self._heard = time.monotonic()

    def respond(self) -> bool:
        now = time.monotonic()
        if any(each.unreported or each.error for each in self.generations):
            self._heard = now
        elif self._stream and not self.strict and now - self._heard > _SILENT_SECONDS:
            self._heard = now
            self.sender.send(self._response())
        return super().respond()
