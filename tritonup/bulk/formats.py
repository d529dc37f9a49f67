"""Results as JSON Lines or CSV.

A record opens with its row's line and input. A resumed run can tell that part in advance, and so
proves each record to be its own.
"""

import codecs
import json
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tritonup.bulk.options import BulkError
from tritonup.bulk.task import Result

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".gz", ".zip", ".npy")
_MOST_SPREAD = 32
_FORMULA = re.compile(r"[\t\r]|[\s\0]*[-=+@\uff1d\uff0b\uff0d\uff20]")
# Not with a plus: a spreadsheet would round the phone number +4917012345678, and drop its sign.
_NUMBER = re.compile(r"-[0-9][0-9.,]*([eE][-+]?[0-9]+)?")
_ONCE_A_NUMBER = re.compile(r"[-+][0-9][0-9.,]*([eE][-+]?[0-9]+)?")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


class Format(ABC):
    header = b""

    @abstractmethod
    def opening(self, result: Result) -> bytes:
        """The part of a record that depends only on the input."""

    def former_opening(self, result: Result) -> bytes:
        """As earlier releases wrote it."""
        return self.opening(result)

    @abstractmethod
    def closing(self, result: Result) -> bytes:
        """The rest of it."""

    @abstractmethod
    def is_whole(self, closing: bytes) -> bool: ...

    @abstractmethod
    def is_failure(self, closing: bytes) -> bool: ...


def choose_format(
    path: Path | None, columns: Iterable[str | None], outputs: Mapping[str, tuple[int, ...]]
) -> Format:
    suffix = path.suffix.lower() if path else ""
    if suffix in _NOT_WRITTEN:
        raise BulkError(
            f"tritonup cannot write {suffix} files. End the output's name in .jsonl, .csv, .tsv "
            "or .parquet."
        )
    return _Csv(_DELIMITERS[suffix], columns, outputs) if suffix in _DELIMITERS else JsonLines()


def column_names(inputs: Iterable[str | None], results: Iterable[str]) -> list[str]:
    """A table's header. Where names clash, the model's outputs keep theirs before the input."""
    own = {"input": ["input" if name is None else name for name in inputs], "output": [*results]}
    taken = {"line", "error"}
    for part in ("output", "input"):
        for place, name in enumerate(names := own[part]):
            while name in taken or (name != names[place] and name in names):
                name = f"{part}.{name}"
            names[place] = name
            taken.add(name)
    return ["line", *own["input"], *own["output"], "error"]


class Keeping(Format):
    """Another format, with only some of the input's columns."""

    def __init__(self, whole: Format, columns: Sequence[str | None]) -> None:
        self._whole, self._columns, self.header = whole, columns, whole.header

    def opening(self, result: Result) -> bytes:
        row = result.input if isinstance(result.input, dict) else {}
        kept = {name: row[name] for name in self._columns if name in row}
        return self._whole.opening(replace(result, input=kept))

    def closing(self, result: Result) -> bytes:
        return self._whole.closing(result)

    def is_whole(self, closing: bytes) -> bool:
        return self._whole.is_whole(closing)

    def is_failure(self, closing: bytes) -> bool:
        return self._whole.is_failure(closing)


class JsonLines(Format):
    def opening(self, result: Result) -> bytes:
        return self._line(f'{{"line": {result.line}, "input": {_to_json(result.input)}, ')

    def closing(self, result: Result) -> bytes:
        if result.error is not None:
            return self._line(f'"error": {_to_json(result.error)}}}\n')
        return self._line(f'"output": {_to_json(result.output)}}}\n')

    def is_whole(self, closing: bytes) -> bool:
        return closing.endswith(b"\n")

    def is_failure(self, closing: bytes) -> bool:
        return closing.startswith(b'"error"')

    @staticmethod
    def _line(text: str) -> bytes:
        if not text.isascii():  # Some readers end a line at these.
            for end in "\x85\u2028\u2029":
                text = text.replace(end, f"\\u{ord(end):04x}")
        return _encoded(text)


class _Csv(Format):
    def __init__(
        self, delimiter: str, columns: Iterable[str | None], outputs: Mapping[str, tuple[int, ...]]
    ) -> None:
        self._delimiter, self._columns = delimiter, list(columns)
        # A small output of fixed size gets a column for each number.
        self._widths = {
            name: math.prod(shape) if -1 not in shape and math.prod(shape) <= _MOST_SPREAD else 0
            for name, shape in outputs.items()
        }
        results = [
            name if width <= 1 else f"{name}[{place}]"
            for name, width in self._widths.items()
            for place in range(width or 1)
        ]
        # Without the mark, Excel reads UTF-8 as the computer's own code page.
        names = column_names(self._columns, results)
        self.header = codecs.BOM_UTF8 + self._cells(names, "\r\n", _ONCE_A_NUMBER)

    def opening(self, result: Result) -> bytes:
        return self._cells(self._inputs(result), self._delimiter)

    def former_opening(self, result: Result) -> bytes:
        return self._cells(self._inputs(result), self._delimiter, _ONCE_A_NUMBER)

    def closing(self, result: Result) -> bytes:
        cells: list[Any] = []
        for name, width in self._widths.items():
            value = (result.output or {}).get(name)
            flat = np.array(value, dtype=object).ravel().tolist() if width else []
            # A model can break its config's word. Its answer then goes whole into the first cell.
            cells += flat if width and len(flat) == width else [value, *[None] * (width - 1)]
        error = None if result.error is None else result.error or "Failed."
        return self._cells([*cells, error], "\r\n")

    def is_whole(self, closing: bytes) -> bool:
        return closing.endswith(b"\r\n") and closing.count(b'"') % 2 == 0

    def is_failure(self, closing: bytes) -> bool:
        return closing.endswith(b'"\r\n')

    def _inputs(self, result: Result) -> list[Any]:
        row = result.input if isinstance(result.input, dict) else {None: result.input}
        return [result.line, *map(row.get, self._columns)]

    def _cells(self, values: Iterable[Any], end: str, number: re.Pattern[str] = _NUMBER) -> bytes:
        return _encoded(self._delimiter.join(_cell(value, number) for value in values) + end)


def _cell(value: Any, number: re.Pattern[str]) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float):
        return str(value)
    text = value if isinstance(value, str) else _to_json(value)
    # A spreadsheet would run it as a formula, quoted or not.
    if _FORMULA.match(text) and not number.fullmatch(text):
        text = f"'{text}"
    return '"' + text.replace('"', '""') + '"'


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
