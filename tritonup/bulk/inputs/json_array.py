"""A file that is one JSON array, read an item at a time."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NoReturn

from tritonup.bulk.inputs.batch import is_request
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.source import JSON, TextInput, format_by_name
from tritonup.bulk.task import Result, Task
from tritonup.bulk.text import MOST_ROW_CHARACTERS, TextFile

_CHUNK = 1 << 18
_GAP = re.compile(r"[\s\ufeff]*")


def is_array(file: TextFile, options: Options) -> bool:
    """A line of JSON Lines may be a list too, and a lone list of numbers is one row."""
    if options.format or format_by_name(file) != "jsonl":
        return options.format == "json"
    with _characters(file) as stream:
        start = stream.read(_CHUNK).lstrip("\ufeff \t\r\n")
    if not start.startswith("["):
        return False
    first = start.partition("\n")[0].rstrip()
    try:
        items = JSON.decode(first)
    except (ValueError, RecursionError):
        if first.removesuffix(",").endswith("]") and first != start.rstrip():
            return re.match(r"\[\s*\[[^\[\]]*\],?$", first) is not None  # As pprint wraps it.
        return "\n" in start.rstrip() or re.match(r'\[\s*[{"]', start) is not None
    alone = first == start.rstrip()
    return alone and (not items or any(isinstance(item, dict | str) for item in items))


class JsonArray(TextInput):
    format = "json"

    def __init__(self, file: TextFile, task: Task) -> None:
        super().__init__(file, task)
        self.survey()

    def place(self, row: Result) -> str:
        return f"Item {row.line}"

    def misfit(self, row: Result) -> str:
        if (cause := super().misfit(row)) and is_request(row.input):
            return "A Batch file has one request on each line. Convert it with `jq -c '.[]'`."
        return cause

    def texts(self) -> Iterator[tuple[int, str]]:
        """Not its lines, since the whole file may be one."""
        return ((row.line, json.dumps(row.input, ensure_ascii=False)) for row in self.parsed())

    def parsed(self) -> Iterator[Result]:
        with _characters(self.file) as stream:
            window, count = _Window(stream), 0
            if window.take_mark() != "[":
                self._refuse("does not start with `[`")
            while window.peek() != "]":
                count += 1
                try:
                    item = window.take_value()
                except (ValueError, RecursionError) as error:
                    cause = getattr(error, "msg", "It is too deep, or has a huge number")
                    self._refuse(f"has an item that cannot be read, number {count:,} ({cause})")
                yield Result(count, item)
                if window.peek() != "]" and window.take_mark() != ",":
                    self._refuse(f"has neither `,` nor `]` after item {count:,}")
            window.take_mark()
            if window.peek():
                self._refuse("goes on after its array")

    def _refuse(self, fault: str) -> NoReturn:
        raise BulkError(
            f"{self.name} is read as one JSON array, and {fault}. Mend the file, or add "
            "--format jsonl if each line is a row."
        ) from None


class _Window:
    """The part of a stream that is being read."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._text, self._at = stream, "", 0

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._at = gap.end() if (gap := _GAP.match(self._text, self._at)) else self._at
            if self._at < len(self._text) or not self._widen():
                return self._text[self._at : self._at + 1]

    def take_mark(self) -> str:
        mark = self.peek()
        self._at += len(mark)
        return mark

    def take_value(self) -> Any:
        while True:
            try:
                value, end = JSON.raw_decode(self._text, self._at)
            except json.JSONDecodeError:
                if len(self._text) - self._at > MOST_ROW_CHARACTERS or not self._widen():
                    raise
                continue
            # The window may end inside a number, as in `1.5e-`.
            if len(self._text) - end > len("e-") or not self._widen():
                self._at = end
                return value

    def _widen(self) -> bool:
        if more := self._stream.read(max(_CHUNK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


@contextmanager
def _characters(file: TextFile) -> Iterator[IO[str]]:
    with file.content() as content:
        yield io.TextIOWrapper(content, file.encoding, "surrogateescape")
