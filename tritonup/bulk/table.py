"""CSV as spreadsheets and scripts write it: find the delimiter and the header, then the rows."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from tritonup.bulk.fields import Fields
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.task import Result
from tritonup.bulk.text import MOST_ROW_CHARACTERS, TOO_LONG, Line, TextFile
from tritonup.errors import InferenceError

FENCE = re.compile(r"\s*```\w*\s*")
_DELIMITERS = ",;\t|"
# For a single column, whose commas are part of the text.
_NO_DELIMITER = "\uffff"
_HEAD_RECORDS = 30
_BAD_QUOTES = 'A quote is not closed. To put a quote inside a quoted cell, write it twice: "".'


class _Record(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None


@dataclass(frozen=True)
class Table:
    delimiter: str
    columns: tuple[str, ...]
    header: tuple[str, ...] = ()
    """The header's cells as they stand in the file."""
    header_line: int = 0
    skipped_title: bool = False

    @classmethod
    def find(cls, file: TextFile, fields: Fields, options: Options) -> "Table | None":
        """The header is the first row that names the model's inputs. `None` for an empty file."""
        first = next((line.text for line in file.lines() if line.text.strip()), "")
        stated = re.fullmatch(r'"?sep=(.)"?\s*', first)
        chosen = options.delimiter or (stated[1] if stated else None)
        heads = {
            delimiter: [
                record
                for record in islice(_records(file.lines(), delimiter), _HEAD_RECORDS)
                if not (stated and record.cells[0].startswith("sep="))
            ]
            for delimiter in chosen or _DELIMITERS
        }
        # The likeliest delimiter is the one that splits the most rows alike.
        ranked = sorted(heads, key=lambda delimiter: _regularity(heads[delimiter]), reverse=True)
        head = heads[ranked[0]]
        if not head:
            return None
        if not options.header:
            return cls._numbered(file, ranked[0], head, fields, skip=1 if stated else 0)
        found = (
            (record.line, -len(record.cells), rank, delimiter, place)
            for rank, delimiter in enumerate(ranked)
            for place, record in enumerate(heads[delimiter])
            if _mismatch(fields, record.cells) is None
        )
        if not (best := min(found, default=None)):
            likeliest = max(head[:5], key=lambda record: len(_filled(record.cells)))
            raise BulkError(
                f"{file.name}:{likeliest.line}: {_mismatch(fields, likeliest.cells)} "
                "If the file has no header, add --no-header."
            )
        *_, delimiter, place = best
        above, header = heads[delimiter][:place], heads[delimiter][place]
        if any(len(_filled(record.cells)) >= len(_filled(header.cells)) for record in above):
            raise BulkError(
                f"{file.name}:{header.line} could be the header, and so could a line above it. Add "
                f"--skip-lines {header.line - 1} if it is, or else name a column with --column."
            )
        cells = _trimmed(header.cells)
        lone = len(header.cells) == 1 and not chosen
        delimiter = _NO_DELIMITER if lone else delimiter
        return cls(delimiter, _names(cells), tuple(cells), header.line, bool(above))

    @classmethod
    def _numbered(
        cls, file: TextFile, delimiter: str, head: list[_Record], fields: Fields, skip: int
    ) -> "Table":
        width = len(head[0].cells)
        columns = tuple(str(number) for number in range(1, width + 1))
        if width > 1 and (problem := _mismatch(fields, list(columns))):
            raise BulkError(
                f"{file.name}: without a header, the columns are 1, 2 and so on. {problem}"
            )
        before = head[0].line - 1 if skip else 0
        return cls(delimiter if width > 1 else _NO_DELIMITER, columns, header_line=before)

    def rows(self, file: TextFile) -> Iterator[Result]:
        width = len(self.columns)
        bare = width == 1 and not self.header
        lines = (line for line in file.lines() if line.number > self.header_line)
        for line, cells, problem in _records(lines, self.delimiter):
            if width > 1 and tuple(cells[:width]) == self.header:
                continue  # Files that were joined have a header at each joint.
            if problem is None and (len(cells) < width or _filled(cells[width:])):
                problem = (
                    f"The row has {len(cells)} cells, and the table has {width} columns. Put a "
                    f"text in quotes if it holds {self.delimiter!r} or a line break."
                )
                cells[width - 1 :] = [self.delimiter.join(cells[width - 1 :])]
            row = cells[0] if bare else dict(zip(self.columns, cells, strict=False))
            yield Result(line, row, error=problem)


def _records(lines: Iterable[Line], delimiter: str) -> Iterator[_Record]:
    """A record with broken quotes costs its first line, and not the rows that it would swallow."""
    csv.field_size_limit(max(csv.field_size_limit(), MOST_ROW_CHARACTERS))
    lines = iter(lines)
    again: deque[Line] = deque()
    used: list[Line] = []

    def feed() -> Iterator[str]:
        while line := again.popleft() if again else next(lines, None):
            used.append(line)
            if not line.whole:
                raise csv.Error(TOO_LONG)
            yield line.text

    while True:
        try:
            for cells in csv.reader(
                feed(), delimiter=delimiter, skipinitialspace=True, strict=True
            ):
                number = used[0].number
                used.clear()
                if _filled(cells) and not (len(cells) == 1 and FENCE.fullmatch(cells[0])):
                    yield _Record(number, cells)
            return
        except csv.Error:
            first = used[0]
            again.extendleft(reversed(used[1:]))
            used.clear()
        # Scripts that write tabs or a single column seldom quote, so there a quote is just text.
        literal = delimiter in ("\t", _NO_DELIMITER) or '"' not in first.text
        problem = TOO_LONG if not first.whole else None if literal else _BAD_QUOTES
        cells = first.text.rstrip("\r\n").split(delimiter)
        yield _Record(first.number, cells if literal else [delimiter.join(cells)], problem)


def _regularity(records: list[_Record]) -> tuple[int, int]:
    widths = [len(record.cells) for record in records if len(record.cells) > 1]
    return max(((widths.count(width), width) for width in widths), default=(0, 0))


def _mismatch(fields: Fields, cells: list[str]) -> str | None:
    try:
        found = fields.match(cell.strip() for cell in _trimmed(cells))
    except InferenceError as error:
        return str(error)
    return None if found else "No column has the name of an input. Choose with --column."


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell and not cell.isspace()]


def _trimmed(cells: list[str]) -> list[str]:
    end = max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
    return cells[:end]


def _names(cells: list[str]) -> tuple[str, ...]:
    """Each column under a name of its own."""
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = cell.strip() or f"column {place}"
        names[f"{name} (column {place})" if name in names else name] = None
    return tuple(names)
