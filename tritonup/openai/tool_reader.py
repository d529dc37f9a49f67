"""Find the tool calls in an answer as it arrives: those of Hermes, Qwen, Llama 3 and Mistral."""

import json
import re
from collections.abc import Collection
from typing import NamedTuple

from tritonup.openai.tool_prompt import CLOSE, OPEN

_MARKS = (OPEN, "<|python_tag|>", "[TOOL_CALLS]")
_KEYS = ("name", "arguments", "parameters", "type", "id")
# How an answer that is nothing but calls can begin, spaces aside.
_STARTS = (*_MARKS, *(f'{bracket}{{"{key}"' for key in _KEYS for bracket in ("", "[")))
_BEFORE = re.compile(rf"(?:\s|{'|'.join(map(re.escape, _MARKS))})*(?:\[\s*)?")
_AFTER = re.compile(rf"(?:[\s,;\]]|{CLOSE})*")
_DECODER = json.JSONDecoder()


class ToolCall(NamedTuple):
    name: str
    arguments: str
    before: str
    """All that the model wrote before this call."""


class ToolReader:
    """Passes text on as soon as it cannot be a call. What only looks like one stays text."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._passed: list[str] = []
        self._held = ""
        self._in_calls = False

    def add(self, text: str) -> str:
        self._held += text
        if self._in_calls:
            return ""
        held = self._held
        if not self._passed:
            start = "".join(held.split())
            self._in_calls = start.startswith(_STARTS)
            if self._in_calls or any(known.startswith(start) for known in _STARTS):
                return ""
        if (end := held.find(OPEN)) >= 0:
            self._in_calls = True
        elif (end := held.rfind("<")) < 0 or not OPEN.startswith(held[end:]):
            end = len(held)
        self._passed.append(held[:end])
        self._held = held[end:]
        return held[:end]

    def finish(self) -> tuple[str, list[ToolCall]]:
        """The text that was held back, and the calls."""
        text, kept, calls, place = self._held, [], [], 0
        while place < len(text):
            start = _skip(_BEFORE, text, place)
            if found := self._call_at(text, start):
                name, arguments, end = found
                calls.append(ToolCall(name, arguments, "".join(self._passed) + text[:place]))
                place = _skip(_AFTER, text, end)
            else:
                end = text.find(OPEN, max(start, place + 1))
                end = len(text) if end < 0 else end
                kept.append(text[place:end])
                place = end
        return "".join(kept), calls

    def _call_at(self, text: str, start: int) -> tuple[str, str, int] | None:
        try:
            call, end = _DECODER.raw_decode(text, start)
            if not isinstance(call, dict) or not call.keys() <= set(_KEYS):
                return None
            arguments = call.get("arguments", call.get("parameters", {}))
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            written = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
            written.encode()  # Half of a surrogate pair could not be sent.
        except (ValueError, RecursionError):
            return None
        name = call.get("name")
        known = isinstance(name, str) and name in self._names and isinstance(arguments, dict)
        return (str(name), written, end) if known else None


def _skip(pattern: re.Pattern[str], text: str, place: int) -> int:
    found = pattern.match(text, place)
    return found.end() if found else place
