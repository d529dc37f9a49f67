"""The rows of a text file: lines, JSON Lines or a table."""

import json
from abc import abstractmethod
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NoReturn

from tritonup.bulk.inputs.base import Input
from tritonup.bulk.inputs.opening import open_input
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.table import FENCE, Table, looks_like_table
from tritonup.bulk.task import Result, Task
from tritonup.bulk.text import TOO_LONG, Line, TextFile
from tritonup.client import Client
from tritonup.errors import InferenceError
from tritonup.text import STRAY_BYTE

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonlines", ".json"), "jsonl"),
}
_NAME_THE_ENCODING = "Name the file's encoding, such as --encoding cp1252 for Excel's Western CSV"
# pandas and Python write NaN for what is missing, though JSON has no such word.
JSON = json.JSONDecoder(parse_constant=lambda word: None, strict=False)


class TextInput(Input):
    def __init__(self, file: TextFile, task: Task) -> None:
        super().__init__(file.name, task)
        self.file, self._options = file, task.options
        self._damaged = False

    @abstractmethod
    def parsed(self) -> Iterator[Result]:
        """The rows, among them those that hold bytes of another encoding."""

    def rows(self) -> Iterator[Result]:
        for row in self.parsed():
            if row.error is None and self._damaged and _has_stray_byte(row.input):
                row.error = f"The row is not {self.file.encoding} text. {_NAME_THE_ENCODING}."
            yield row

    def digest(self) -> str:
        return self.file.digest()

    def require_unchanged(self) -> None:
        self.file.require_unchanged()

    def place(self, row: Result) -> str:
        return f"Line {row.line}"

    def survey(self, *, semicolons: bool = False) -> None:
        self._check_encoding()
        super().survey(semicolons=semicolons)

    def texts(self) -> Iterator[tuple[int, str]]:
        """The parts in which to look for stray bytes, each with its number."""
        return ((line.number, line.text) for line in self.file.lines())

    def _check_encoding(self) -> None:
        """A few damaged lines fail alone. Many mean another encoding, which cannot be guessed."""
        lines = sound = damaged = first = 0
        for number, text in self.texts():
            lines += 1
            if text.isascii():
                continue
            if STRAY_BYTE.search(text):
                damaged, first = damaged + 1, first or number
            else:
                sound += 1
        self._damaged = damaged > 0
        if damaged > max(sound, 2, lines / 100) and not self._options.encoding:
            raise BulkError(
                f"{self.file.name}:{first} is not UTF-8, and nor are {damaged - 1:,} more lines. "
                f"{_NAME_THE_ENCODING}. With --encoding utf-8, those rows fail and the rest run."
            )


class InputRows(TextInput):
    def __init__(self, file: TextFile, task: Task, format: str | None = None) -> None:
        super().__init__(file, task)
        head = list(islice((line for line in file.lines() if line.text.strip()), 20))
        named = format or self._options.format or format_by_name(file)
        self.format = named or self._plain_text(head)
        self.typed = self.format not in ("lines", "csv")
        self._table = Table.find(file, task.fields, self._options) if self.format == "csv" else None
        if self._table and self._table.skipped_title:
            line = self._table.header_line
            self.notes.append(f"The header is on line {line}; the lines above it are left out.")
        if self.typed:
            self._require_one_value_a_line(head)
        self.survey(semicolons=self._table is not None and self._table.delimiter == ";")

    def parsed(self) -> Iterator[Result]:
        if self.format == "csv":
            yield from self._table.rows(self.file) if self._table else ()
            return
        for number, text, whole in self.file.lines():
            text = text.rstrip("\r\n")
            if not whole:
                yield Result(number, text, error=TOO_LONG)
            elif not text.strip(" \t\r\0\x1a\xa0\u3000"):
                continue
            elif not self.typed:
                # No one sees spaces at the end, yet they change a language model's answer.
                yield Result(number, text.rstrip(" \t"))
            elif not _is_remark(text):
                yield json_row(number, text)

    def _plain_text(self, head: list[Line]) -> str:
        """Without a telling name, a file is lines of text, unless it looks like something else."""
        first = head[0].text.strip() if head else ""
        if first.startswith("{") and json_row(1, first).error is None:
            self._ask_format("looks like JSON Lines", "jsonl")
        if looks_like_table(head, self.task.fields):
            self._ask_format("looks like a table", "csv")
        if self._options.columns or self._options.delimiter or not self._options.header:
            self._ask_format(
                "has no name such as .csv or .jsonl that shows how to find its columns", "csv"
            )
        return "lines"

    def _ask_format(self, sign: str, option: str) -> NoReturn:
        raise BulkError(
            f"{self.file.name} {sign}. Add --format {option}, or --format lines to send each "
            "line as it is."
        )

    def _require_one_value_a_line(self, head: list[Line]) -> None:
        lines = [line for line in head if not _is_remark(line.text)]
        first = lines[0].text.strip() if lines else ""
        row = json_row(1, first)
        spread = first == "{" or (first.startswith("[") and row.error and first[-1] != "]")
        listed = isinstance(row.input, list) and len(lines) == 1
        if spread or (listed and any(isinstance(item, dict | str) for item in row.input)):
            advice = (
                "Remove any comments and code fences around its array, and add --format json."
                if first.startswith("[")
                else "Convert it with `jq -c '.' FILE > rows.jsonl`, or with `jq -c '.KEY[]'` if "
                "the rows are a list inside it."
            )
            raise BulkError(f"{self.file.name} is JSON, but not one row to a line. {advice}")


def format_by_name(file: TextFile) -> str | None:
    return _FORMATS.get(PurePath(file.name.lower().removesuffix(".gz")).suffix)


def read_requests(
    client: Client, model: str, path: Path, options: Options | None = None
) -> Generator[Any, None, None]:
    """For each row that fits: its tensors, a language model's prompt, or a stream's JSON body."""
    with open_input(client, model, path, options or Options()) as source:
        task = source.task
        for row in source.rows():
            if row.error is not None:
                continue
            try:
                payload = task.payload(row, typed=source.typed)
            except InferenceError:
                continue
            yield task.alone(payload)


def json_row(number: int, text: str) -> Result:
    try:
        return Result(number, JSON.decode(text.strip().removesuffix(",")))
    except json.JSONDecodeError as error:
        return Result(number, text, error=f"Not JSON: {error.msg}, at column {error.colno}.")
    except (ValueError, RecursionError):
        return Result(number, text, error="Not JSON that can be read: too deep, or a huge number.")


def _is_remark(text: str) -> bool:
    return text.lstrip().startswith(("//", "#")) or FENCE.fullmatch(text) is not None


def _has_stray_byte(row: Any) -> bool:
    return STRAY_BYTE.search(json.dumps(row, ensure_ascii=False)) is not None
