"""Turns tokens into text as they come, in pieces that never need taking back."""

from collections.abc import Callable, Sequence

_INCOMPLETE = "\ufffd"
_CONTEXT = 4  # A character has at most four bytes, so one starts among any four tokens.


class TextStream:
    """Holds back half a character, and whatever may turn out to begin a stop string."""

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        prompt: Sequence[int],
        stops: Sequence[str] = (),
        *,
        keep_stop: bool = False,
    ) -> None:
        self._decode, self._stops, self._keep_stop = decode, stops, keep_stop
        # A token's text depends on what precedes it (a leading space, for one), so each is
        # decoded after some tokens whose text is known. These must start on a whole character.
        tails = (list(prompt[-size:]) for size in range(_CONTEXT, 2 * _CONTEXT))
        whole = (tail for tail in tails if not decode(tail).startswith(_INCOMPLETE))
        self._context = next(whole, list(prompt))
        self._known = len(decode(self._context))
        self._pending: list[int] = []
        self._text = ""
        self._taken = 0
        self._ended = False

    def add(self, token: int, *, may_stop: bool = True) -> bool:
        """Add a token, and say whether it completed a stop string."""
        self._pending.append(token)
        new = self._pending_text()
        whole = new.rstrip(_INCOMPLETE)
        before = len(self._text)
        self._text += whole
        if new and new == whole:
            self._context, self._pending = self._pending, []
            self._known = len(self._decode(self._context))
        else:
            self._known += len(whole)
        return may_stop and self._cut_at_stop(before)

    def end(self) -> None:
        if not self._ended:
            self._text += self._pending_text()
            self._ended = True

    def take(self) -> str:
        """The text that has become final since the last call."""
        safe = len(self._text) - (0 if self._ended else self._undecided())
        piece, self._taken = self._text[self._taken : safe], safe
        return piece

    def _pending_text(self) -> str:
        return self._decode(self._context + self._pending)[self._known :]

    def _cut_at_stop(self, before: int) -> bool:
        found = [
            (start + len(stop), start)
            for stop in self._stops
            if (start := self._text.find(stop, max(0, before - len(stop) + 1))) >= 0
        ]
        if found:
            end, start = min(found)
            self._text, self._ended = self._text[: end if self._keep_stop else start], True
        return bool(found)

    def _undecided(self) -> int:
        """The length of the longest unsent ending that a stop string begins with."""
        unsent = self._text[self._taken :]
        for start in range(len(unsent)):
            if any(stop.startswith(unsent[start:]) for stop in self._stops):
                return len(unsent) - start
        return 0
