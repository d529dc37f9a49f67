"""One sheet of an Excel workbook."""

import datetime
import hashlib
import io
import json
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from tritonup.bulk.fields import fold, listing
from tritonup.bulk.inputs.base import Input
from tritonup.bulk.options import BulkError
from tritonup.bulk.table_header import HEAD_RECORDS, Record, find_header, mismatch
from tritonup.bulk.task import Result, Task

_MOST_UNPACKED_BYTES = 2 << 30
_NOT_CALCULATED = "a formula without a result. Open the workbook in a spreadsheet, and save it"


class _Row(NamedTuple):
    line: int
    values: list[Any]
    faults: list[tuple[int, str]]
    """The place of each cell that must not be sent, and what it holds."""


class Workbook(Input):
    format = "xlsx"
    typed = False

    @classmethod
    @contextmanager
    def open(cls, path: Path, task: Task) -> Iterator["Workbook"]:
        """A sheet is slow to parse, so its rows are copied once into a file that is not."""
        with tempfile.TemporaryFile() as copy:
            with _Book.open(path, task.options.skip_lines) as book:
                sheet, notes = _choose_sheet(book, path, task)
                copy.writelines(json.dumps(row).encode() + b"\n" for row in book.rows(sheet))
            source = cls(f"{path} ({sheet})", copy, task)
            source.notes[:0] = notes
            yield source

    def __init__(self, name: str, copy: io.BufferedRandom, task: Task) -> None:
        super().__init__(name, task)
        self._copy = copy
        if not (head := _head(self._copied())):
            raise BulkError(f"{name} has no rows.")
        self._header = find_header(name, head, task.fields, task.options)
        if self._header.skipped_title:
            line = self._header.line
            self.notes.append(f"The header is in row {line}; the rows above it are left out.")
        self.survey()

    def rows(self) -> Iterator[Result]:
        columns = self._header.columns
        bare = len(columns) == 1 and not self._header.cells
        sent = (
            {key for keys in self.task.fields.match(columns).values() for key in keys}
            if not bare
            else {*columns}
        )
        ahead: dict[int, _Row] = {}

        def records() -> Iterator[Record]:
            for row in self._copied():
                ahead[row.line] = row
                yield _record(row, len(columns))

        for record in self._header.rows_among(records()):
            line, values, faults = ahead.pop(record.line)
            names = [*columns, *(f"column {n + 1}" for n in range(len(columns), len(values)))]
            errors = (f"`{names[at]}` holds {what}." for at, what in faults if names[at] in sent)
            row = values[0] if bare else dict(zip_longest(names, values))
            yield Result(line, row, error=next(errors, None))

    def digest(self) -> str:
        """Of the cells, since merely saving a workbook changes its bytes."""
        self._copy.seek(0)
        return hashlib.file_digest(self._copy, "sha256").hexdigest()

    def _copied(self) -> Iterator[_Row]:
        self._copy.seek(0)
        return (_Row(*json.loads(line)) for line in self._copy)


class _Book:
    @classmethod
    @contextmanager
    def open(cls, path: Path, skipped: int) -> Iterator["_Book"]:
        try:
            with ExitStack() as stack, warnings.catch_warnings():
                warnings.simplefilter("ignore")  # About styles and the like, which are not read.
                with zipfile.ZipFile(path) as archive:
                    size = sum(part.file_size for part in archive.infolist())
                if size > _MOST_UNPACKED_BYTES:
                    raise BulkError(f"{path} unpacks to over 2 GiB. Export the sheet as CSV.")
                yield cls(path, stack, skipped)
        except (BulkError, OSError) as error:
            raise BulkError(str(error)) from None
        except Exception as error:  # openpyxl lets through whatever zip and XML raise.
            raise BulkError(
                f"{path} is damaged, or is not an Excel workbook ({error}). Save it again as "
                ".xlsx, or export it as CSV."
            ) from None

    def __init__(self, path: Path, stack: ExitStack, skipped: int) -> None:
        self._path, self._stack, self._skipped = path, stack, skipped
        self._results = self._load(data_only=True)
        self.sheets = {one.title: one.sheet_state == "visible" for one in self._results.worksheets}
        """Whether each is visible."""

    def rows(self, sheet: str) -> Iterator[_Row]:
        """Those that are not blank."""
        written = self._written(sheet)
        for line, cells in self._cells(self._results, sheet):
            values, faults = [_value(cell) for cell in cells], []
            formulas = None
            for place, cell in enumerate(cells):
                if cell.data_type == "e":
                    faults.append((place, f"the error {cell.value}"))
                elif cell is not EMPTY_CELL and cell.value is None and cell.data_type == "n":
                    # Scripts save formulas without results, which look like empty cells.
                    formulas = formulas or next(row for at, row in written if at == line)
                    if formulas[place].data_type == "f":
                        values[place] = getattr(
                            formulas[place].value, "text", formulas[place].value
                        )
                        faults.append((place, _NOT_CALCULATED))
            while values and not str("" if values[-1] is None else values[-1]).strip():
                values.pop()
            if values:
                yield _Row(line, values, [fault for fault in faults if fault[0] < len(values)])

    def _written(self, sheet: str) -> Iterator[tuple[int, Any]]:
        """A generator, so that the second reading starts only if a cell is in doubt."""
        yield from self._cells(self._load(data_only=False), sheet)

    def _cells(self, book: Any, sheet: str) -> Iterator[tuple[int, Any]]:
        book[sheet].reset_dimensions()  # Some programs state a size that cuts rows off.
        return islice(enumerate(book[sheet].iter_rows(), 1), self._skipped, None)

    def _load(self, *, data_only: bool) -> Any:
        book = openpyxl.load_workbook(self._path, read_only=True, data_only=data_only)
        return self._stack.enter_context(closing(book))


def _choose_sheet(book: _Book, path: Path, task: Task) -> tuple[str, list[str]]:
    if (chosen := task.options.sheet) is not None:
        for sheet in book.sheets:
            if fold(sheet) == fold(chosen):
                return sheet, []
        raise BulkError(
            f"{path} has no sheet `{chosen}`. Give --sheet one of {listing(book.sheets)}."
        )
    heads = {sheet: _head(book.rows(sheet)) for sheet, visible in book.sheets.items() if visible}
    filled = [sheet for sheet, head in heads.items() if head]
    if not filled:
        raise BulkError(f"{path} has no rows.")
    if len(filled) == 1:
        return filled[0], []
    naming = [s for s in filled if any(not mismatch(task.fields, row.cells) for row in heads[s])]
    if len(naming) == 1 and task.options.header:
        return naming[0], [f"Reading `{naming[0]}`, the only sheet that has the columns to send."]
    raise BulkError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet NAME.")


def _head(rows: Iterator[_Row]) -> list[Record]:
    first = list(islice(rows, HEAD_RECORDS))
    width = max((len(row.values) for row in first), default=0)
    return [_record(row, width) for row in first]


def _record(row: _Row, width: int) -> Record:
    cells = ["" if value is None else str(value) for value in row.values]
    return Record(row.line, cells + [""] * (width - len(cells)))


def _value(cell: Any) -> Any:
    """As JSON can hold it."""
    value = cell.value
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        has_clock = "h" in re.sub(r'"[^"]*"|\[[^]]*\]', "", cell.number_format).lower()
        return (value if has_clock else value.date()).isoformat()
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return str(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))  # A postcode, or an id.
    return value
