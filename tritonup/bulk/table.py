"""CSV as spreadsheets and scripts write it: find the delimiter and the header, then the rows."""

import csv
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import multimode

from tritonup.bulk.fields import Fields
from tritonup.bulk.numbers import has_comma
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.table_header import (
    HEAD_RECORDS,
    Header,
    Record,
    find_header,
    header_in_doubt,
    mismatch,
    trimmed,
)
from tritonup.bulk.table_quotes import breaks, without_stray_quotes
from tritonup.bulk.task import Result
from tritonup.bulk.text import MOST_ROW_CHARACTERS, TOO_LONG, Line, TextFile

FENCE = re.compile(r"\s*```\w*\s*")
_DELIMITERS = ",;\t|"
# For a single column, whose commas are part of the text.
_NO_DELIMITER = "\uffff"
_BAD_QUOTES = (
    'A quote is not closed. To put a quote inside a quoted cell, write it twice: "". If the '
    "file's quotes are only text, add --quoting none."
)


@dataclass(frozen=True)
class Table:
    delimiter: str
    columns: tuple[str, ...]
    header: tuple[str, ...] = ()
    """The header's cells as they stand in the file."""
    header_line: int = 0
    skipped_title: bool = False
    sent: tuple[int, ...] = ()
    """The places of the columns that the model gets."""
    padded_width: int = 0
    """How many cells its rows have, where they end in empty ones."""
    quoting: str | None = None
    one_header: bool = False

    @classmethod
    def find(cls, file: TextFile, fields: Fields, options: Options) -> "Table | None":
        """`None` for an empty file."""
        first = next((line for line in file.lines() if line.text.strip()), Line(0, "", True))
        stated = re.fullmatch(r'"?sep=(.)"?[,;\s]*', first.text)
        chosen = options.delimiter or (stated[1] if stated else None)
        start = first.number if stated else 0
        heads = {
            delimiter: list(
                islice(_records(_below(file, start), delimiter, options.quoting), HEAD_RECORDS)
            )
            for delimiter in chosen or _DELIMITERS
        }
        if not all(heads.values()):
            return None
        if options.header:
            delimiter = _delimiter_by_header(file.name, heads, fields)
        else:
            delimiter = _delimiter_by_rows(file.name, heads)
        head = heads[delimiter]
        header = find_header(file.name, head, fields, options)
        top, *rows = (len(record.cells) for record in head if record.line >= header.line)
        if top == 1 and header.cells and not chosen and _are_cells(head[1:], delimiter):
            raise BulkError(
                f"{file.name}:{header.line} names one column, and the lines below it look as if "
                f"they had more. If line {header.line} is a title, add --skip-lines {header.line}. "
                f"If each line is one text, add --format lines --skip-lines {header.line}."
            )
        return cls(
            _NO_DELIMITER if top == 1 and not (chosen and header.cells) else delimiter,
            header.columns,
            header.cells,
            header.line or start,
            header.skipped_title,
            header.sent,
            max(top, min(multimode(rows), default=0)),
            options.quoting,
            options.one_header,
        )

    def rows(self, file: TextFile) -> Iterator[Result]:
        """Raises `BulkError`, at the latest after the last row, if they can be read in two ways."""
        width = len(self.columns)
        bare = width == 1 and not self.header
        header = Header(
            file.name,
            self.columns,
            self.header,
            self.header_line,
            sent=self.sent,
            is_only=self.one_header,
        )
        records = _records(_below(file, self.header_line), self.delimiter, self.quoting)
        if self.quoting is None:
            records = without_stray_quotes(file.name, records, self.delimiter, width)
        for line, cells, problem, _ in header.rows_among(records):
            if problem is None and not self._fits(cells):
                problem = (
                    f"The row has {len(cells)} cells, and the table has {width} columns. Put a "
                    f"text in quotes if it holds {self.delimiter!r} or a line break"
                ) + (", and name each column." if self.header and len(cells) > width else ".")
                cells = [*cells[: width - 1], self.delimiter.join(cells[width - 1 :])]
            row = cells[0] if bare else dict(zip(self.columns, cells, strict=False))
            yield Result(line, row, error=problem)

    def _fits(self, cells: list[str]) -> bool:
        width = len(self.columns)
        if len(cells) <= width:
            return len(cells) == width
        # A delimiter in a text pushes the cells after it along, and the last of them may be empty.
        pushed = len(cells) > self.padded_width and min(self.sent, default=0) < width - 1
        return not trimmed(cells[width:]) and not (pushed and cells[width - 1].strip())


def looks_like_table(head: Sequence[Line], fields: Fields) -> bool:
    """Whether the first lines of a file with no telling name have cells."""
    for delimiter in _DELIMITERS:
        records = list(_records(head, delimiter))
        if records and len(records[0].cells) > 1 and not mismatch(fields, records[0].cells):
            return True
        if _are_cells(records, delimiter):
            return True
    return False


def _are_cells(records: list[Record], delimiter: str) -> bool:
    """Whether most of them split alike, and not at their punctuation."""
    count, width = _regularity(records)
    if count <= max(1, len(records) / 2):
        return False
    top = next(record for record in records if len(record.cells) == width).text.strip()
    one_value = top.startswith(("[", "{")) or has_comma(top)
    return not one_value and breaks(top, delimiter) >= max(1, width - 2)


def _delimiter_by_header(source: str, heads: dict[str, list[Record]], fields: Fields) -> str:
    """The one under which the earliest row names the model's inputs."""
    ranked = sorted(heads, key=lambda delimiter: _regularity(heads[delimiter]), reverse=True)
    naming = {
        delimiter: [
            at for at, row in enumerate(heads[delimiter]) if not mismatch(fields, row.cells)
        ]
        for delimiter in ranked
    }

    def order(delimiter: str) -> tuple[int, int, int]:
        first = heads[delimiter][naming[delimiter][0]]
        return first.line, -len(first.cells), -len(naming[delimiter])

    if not (best := min(filter(naming.get, ranked), key=order, default=None)):
        return ranked[0]
    place = naming[best][0]
    head, likeliest = heads[best], heads[ranked[0]]
    # It may be a list inside a cell, such as image|text|sound.
    if place and _regularity(head)[0] < _regularity(likeliest)[0]:
        above = [record for record in likeliest if record.line < head[place].line]
        raise header_in_doubt(source, above or head[:place], head[place])
    return best


def _delimiter_by_rows(source: str, heads: dict[str, list[Record]]) -> str:
    """The one that splits the most rows alike."""
    counts = {delimiter: _regularity(head)[0] for delimiter, head in heads.items()}
    best = [delimiter for delimiter, count in counts.items() if count == max(counts.values())]
    if len(best) == 1 or not counts[best[0]]:
        return best[0]
    if "\t" in best:  # No one writes a tab into every text.
        return "\t"
    raise BulkError(
        f"The cells of {source} could be parted by {best[0]!r} or by {best[1]!r}. "
        "Say which with --delimiter."
    )


def _below(file: TextFile, number: int) -> Iterator[Line]:
    return (line for line in file.lines() if line.number > number)


def _records(lines: Iterable[Line], delimiter: str, quoting: str | None = None) -> Iterator[Record]:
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
                feed(),
                delimiter=delimiter,
                quoting=csv.QUOTE_NONE if quoting == "none" else csv.QUOTE_MINIMAL,
                skipinitialspace=True,
                strict=True,
            ):
                number, text = used[0].number, "".join([line.text for line in used])
                used.clear()
                if any(map(str.strip, cells)) and not (len(cells) == 1 and FENCE.fullmatch(text)):
                    yield Record(number, cells, None, text)
            return
        except csv.Error:
            first = used[0]
            again.extendleft(reversed(used[1:]))
            used.clear()
        # Scripts that write tabs or a single column seldom quote, so there a quote is just text.
        unquoted = delimiter in ("\t", _NO_DELIMITER) if quoting is None else quoting == "none"
        literal = unquoted or '"' not in first.text
        problem = TOO_LONG if not first.whole else None if literal else _BAD_QUOTES
        cells = first.text.rstrip("\r\n").split(delimiter)
        yield Record(first.number, cells if literal else [delimiter.join(cells)], problem)


def _regularity(records: list[Record]) -> tuple[int, int]:
    """The most rows that have the same number of cells, and that number."""
    widths = Counter(len(record.cells) for record in records if len(record.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))
