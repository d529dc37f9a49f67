"""The rows of an input file, which is checked and counted before any is sent."""

import json
from collections.abc import Generator, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any, NoReturn

from tritonup.bulk.numbers import has_comma
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.table import FENCE, Table
from tritonup.bulk.task import Result, Task
from tritonup.bulk.text import TOO_LONG, Line, TextFile
from tritonup.client import Client
from tritonup.errors import InferenceError
from tritonup.text import STRAY_BYTE

_FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".jsonl", ".ndjson", ".jsonlines", ".json"), "jsonl"),
}
_MOST_COLUMNS = 200
_NAME_THE_ENCODING = "Name the file's encoding, such as --encoding cp1252 for Excel's Western CSV"
# pandas and Python write NaN for what is missing, though JSON has no such word.
_JSON = json.JSONDecoder(parse_constant=lambda word: None, strict=False)


class InputRows:
    def __init__(self, file: TextFile, task: Task) -> None:
        self.file, self._task, self._options = file, task, task.options
        suffix = PurePath(file.name.lower().removesuffix(".gz")).suffix
        head = list(islice((line for line in file.lines() if line.text.strip()), 20))
        self.format = self._options.format or _FORMATS.get(suffix) or self._plain_text(head)
        self.typed = self.format == "jsonl"
        self.notes: list[str] = []
        self._table = Table.find(file, task.fields, self._options) if self.format == "csv" else None
        if self._table and self._table.skipped_title:
            line = self._table.header_line
            self.notes.append(f"The header is on line {line}; the lines above it are left out.")
        if self.typed:
            self._require_one_value_a_line(head)
        self.total = 0
        self.columns: dict[str | None, None] = {}
        """The keys that rows have, in order. `None` stands for a row that is a bare value."""
        self._survey()

    def rows(self) -> Iterator[Result]:
        for row in self._parsed():
            if row.error is None and self._damaged and _has_stray_byte(row.input):
                row.error = f"The row is not {self.file.encoding} text. {_NAME_THE_ENCODING}."
            yield row

    def _parsed(self) -> Iterator[Result]:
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
                yield _json_row(number, text)

    def _survey(self) -> None:
        self._check_encoding()
        fits, first_failure = False, ""
        for row in self.rows():
            self.total += 1
            if len(self.columns) < _MOST_COLUMNS or self._table:
                keys = row.input if isinstance(row.input, dict) else [None]
                self.columns.update(dict.fromkeys(keys))
            if row.error is None and self._options.decimal is None:
                self._refuse_commas(row)
            if not fits:
                failure = row.error or self.misfit(row)
                fits = not failure
                first_failure = first_failure or f"Line {row.line}: {failure}"
        if not self.total:
            raise BulkError(f"{self.file.name} has no rows.")
        if not fits:
            raise BulkError(f"No row of {self.file.name} fits the model. {first_failure}")

    def _check_encoding(self) -> None:
        """A few damaged lines fail alone. Many mean another encoding, which cannot be guessed."""
        lines = sound = damaged = first = 0
        for number, text, _ in self.file.lines():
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

    def _refuse_commas(self, row: Result) -> None:
        # Failing this row alone would not do: another row's 1.234 may then mean 1234.
        for text in self._task.fields.numeric_texts(row.input):
            if has_comma(text):
                raise BulkError(
                    f"{self.file.name}:{row.line} has the number {text.strip()[:40]}. Say which is "
                    "the decimal mark, with --decimal comma or --decimal point. A list is "
                    "written as [1, 2]."
                )

    def misfit(self, row: Result) -> str:
        try:
            self._task.prepare(row.input, typed=self.typed)
        except InferenceError as error:
            return str(error)
        return ""

    def _plain_text(self, head: list[Line]) -> str:
        """Without a telling name, a file is lines of text, unless it looks like something else."""
        first = head[0].text.strip() if head else ""
        if first.startswith("{") and _json_row(1, first).error is None:
            self._ask_format("looks like JSON Lines", "jsonl")
        for delimiter in "\t,;":
            cells = [cell.strip(' "') for cell in first.split(delimiter)]
            try:
                if len(cells) > 1 and self._task.fields.match(cells):
                    self._ask_format("looks like a table", "csv")
            except InferenceError:
                continue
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
        row = _json_row(1, first)
        spread = first == "{" or (first.startswith("[") and row.error and first[-1] != "]")
        listed = isinstance(row.input, list) and len(lines) == 1
        if spread or (listed and any(isinstance(item, dict | str) for item in row.input)):
            each = ".[]" if first.startswith("[") else "."
            raise BulkError(
                f"{self.file.name} is JSON, but not one row to a line. Convert it with "
                f"`jq -c '{each}' FILE > rows.jsonl`."
            )


def read_requests(
    client: Client, model: str, path: Path, options: Options | None = None
) -> Generator[Any, None, None]:
    """For each row that fits: its tensors, a language model's prompt, or a stream's JSON body."""
    task = Task.of(client, model, options or Options())
    with TextFile.open(path, task.options) as file:
        source = InputRows(file, task)
        for row in source.rows():
            if row.error is not None:
                continue
            try:
                payload = task.prepare(row.input, typed=source.typed)
            except InferenceError:
                continue
            yield task.alone(payload)


def _json_row(number: int, text: str) -> Result:
    try:
        return Result(number, _JSON.decode(text.strip().removesuffix(",")))
    except json.JSONDecodeError as error:
        return Result(number, text, error=f"Not JSON: {error.msg}, at column {error.colno}.")
    except (ValueError, RecursionError):
        return Result(number, text, error="Not JSON that can be read: too deep, or a huge number.")


def _is_remark(text: str) -> bool:
    return text.lstrip().startswith(("//", "#")) or FENCE.fullmatch(text) is not None


def _has_stray_byte(row: Any) -> bool:
    return STRAY_BYTE.search(json.dumps(row, ensure_ascii=False)) is not None
