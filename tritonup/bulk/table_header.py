"""Which row of a table is its header, for rows of cells from any kind of file.

A row that names the model's input may be a header, a title or data. Where the rows around it do
not show which, the table is refused.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

from tritonup.bulk.fields import Fields, fold, listing
from tritonup.bulk.numbers import looks_numeric
from tritonup.bulk.options import BulkError, Options
from tritonup.errors import InferenceError

HEAD_RECORDS = 30
_LONGEST_NAME = 200
_PUNCTUATION = re.compile("[,;|] ")
_CELL_BREAK = re.compile(r"[,;|](?=\S)|\t")
_MOST_WORDS_IN_A_NAME = 5


class Record(NamedTuple):
    """A row that is not blank."""

    line: int
    cells: list[str]
    problem: str | None = None
    text: str = ""
    """As it stands in a text file."""


@dataclass(frozen=True)
class Header:
    source: str
    """The file, as messages name it."""
    columns: tuple[str, ...]
    """Each column under a name of its own."""
    cells: tuple[str, ...] = ()
    """As they stand in the file. A table without a header has none."""
    line: int = 0
    skipped_title: bool = False
    sent: tuple[int, ...] = ()
    """The places of the columns that the model gets."""
    is_only: bool = False
    """Whether the user says that no other header follows."""

    def rows_among(self, records: Iterable[Record]) -> Iterator[Record]:
        """The rows of data. Files that were joined have a header at each joint.

        Raises `BulkError`, at the latest after the last row, if one could be another header.
        """
        own = [fold(cell) for cell in self.cells]
        names = set(own) - {""} if len(own) > 1 else set()
        sent = {own[place] for place in self.sent}
        moved: dict[tuple[int, str], BulkError | None] = {}
        end = before = Record(0, [])
        below = (record for record in records if record.line > self.line)
        for record, after in pairwise(chain(below, [end])):
            cells = record.cells
            if len(own) == len(cells) == 1 and record.text and '"' not in record.text:
                cells = _CELL_BREAK.split(cells[0])  # Its reader has kept the line whole.
            named = {
                place: name
                for place, cell in enumerate(cells)
                if len(cell) < _LONGEST_NAME and ((name := fold(cell)) in names or name in sent)
            }
            if named and names and [fold(cell) for cell in trimmed(cells)] == own:
                continue
            if named and not self.is_only:
                first = before is end
                if names and self._is_another(record, named, (before, after)):
                    raise self._changed(record, first=first)
                for place, name in named.items():
                    if name in sent and own[place : place + 1] != [name]:
                        if not _could_be_names(cells, first=first):
                            moved[place, name] = None  # So it is one of that column's values.
                        elif (place, name) not in moved:
                            moved[place, name] = self._changed(record, first=first)
            yield record
            before = record
        if refusal := next(filter(None, moved.values()), None):
            raise refusal

    def _is_another(self, record: Record, named: dict[int, str], around: Iterable[Record]) -> bool:
        """One cell that spells a column's name is common in data, such as `text` under `type`."""
        if any(looks_numeric(cell) for at, cell in enumerate(record.cells) if at not in named):
            return False
        return len(set(named.values())) > 1 or any(
            looks_numeric(other.cells[place])
            for other in around
            for place in (*named, *self.sent)
            if place < min(len(other.cells), len(record.cells)) and record.cells[place].strip()
        )

    def _changed(self, record: Record, *, first: bool) -> BulkError:
        remedy = (
            f"If line {self.line} is a title, add --skip-lines {record.line - 1}."
            if first
            else "If files were joined there, run each by itself, or give them the same columns."
        )
        return BulkError(
            f"{self.source}:{record.line} looks like another header: it has "
            f"{listing(trimmed(record.cells))}, and line {self.line} has {listing(self.cells)}. "
            f"{remedy} If it is data, add --one-header."
        )


def find_header(source: str, head: Sequence[Record], fields: Fields, options: Options) -> Header:
    """The header is the first row, or the first below a title. `head` has at least one row."""
    if not options.header:
        return _numbered(source, len(head[0].cells), fields)
    naming = [place for place, row in enumerate(head) if not mismatch(fields, row.cells)]
    if not naming:
        likeliest = max(head[:5], key=lambda record: len(trimmed(record.cells)))
        raise BulkError(
            f"{source}:{likeliest.line}: {mismatch(fields, likeliest.cells)} "
            "If the file has no header, add --no-header."
        )
    above, header = head[: naming[0]], head[naming[0]]
    if above and not _is_title(above, header):
        raise header_in_doubt(source, above, header)
    for place in naming[1:2]:  # A title may itself be the column's name.
        prose = _PUNCTUATION.search(head[place].text)
        if len(trimmed(header.cells)) == 1 and not prose and _is_title(head[:place], head[place]):
            raise BulkError(
                f"{source}:{head[place].line} could be the header, and so could line "
                f"{header.line}. If line {header.line} is a title, add --skip-lines "
                f"{head[place].line - 1}. If each line below it is one text, add --format lines "
                f"--skip-lines {header.line}."
            )
    cells = trimmed(header.cells)
    keys = [cell.strip() for cell in cells]
    sent = tuple(keys.index(key) for own in fields.match(keys).values() for key in own)
    return Header(
        source, _names(cells), tuple(cells), header.line, bool(above), sent, options.one_header
    )


def header_in_doubt(source: str, above: Sequence[Record], naming: Record) -> BulkError:
    rival = max(above, key=lambda record: len(trimmed(record.cells)))
    return BulkError(
        f"{source}:{naming.line} could be the header, since it has the column to send, and so "
        f"could line {rival.line}, which does not. If all above line {naming.line} is a title, "
        f"add --skip-lines {naming.line - 1}. If line {rival.line} is the header, give --column "
        f"one of its names: {listing(cell for cell in rival.cells if cell.strip())}."
    )


def mismatch(fields: Fields, cells: list[str]) -> str | None:
    """Why these cells do not name the model's inputs."""
    try:
        found = fields.match(cell.strip() for cell in trimmed(cells))
    except InferenceError as error:
        return str(error)
    return None if found else "No column has the name of an input. Choose with --column."


def trimmed(cells: list[str]) -> list[str]:
    end = max((place for place, cell in enumerate(cells, 1) if cell.strip()), default=0)
    return cells[:end]


def _could_be_names(cells: list[str], *, first: bool) -> bool:
    """Files are seldom joined right below a header, so the `first` row must be plainer."""
    most = 2 if first else _MOST_WORDS_IN_A_NAME
    return not any(
        len(cell) >= _LONGEST_NAME
        or len(cell.split()) > most
        or looks_numeric(cell)
        or (" " in cell and cell.endswith((".", "!")))
        for cell in map(str.strip, cells)
    )


def _is_title(above: Sequence[Record], header: Record) -> bool:
    """Whether none of these rows could be the header, with `header` as its data."""
    width = len(trimmed(header.cells))
    set_apart = header.line > above[-1].line + 1
    for row in above:
        reach = len(trimmed(row.cells))
        # Two cells and then empty ones are also a header whose last columns have no name.
        if reach >= width or (reach > 1 and len(row.cells) >= width and not set_apart):
            return False
    return not any(map(looks_numeric, header.cells))


def _numbered(source: str, width: int, fields: Fields) -> Header:
    columns = [str(number) for number in range(1, width + 1)]
    if width > 1 and (problem := mismatch(fields, columns)):
        raise BulkError(f"{source}: without a header, the columns are 1, 2 and so on. {problem}")
    return Header(source, tuple(columns))


def _names(cells: list[str]) -> tuple[str, ...]:
    names: dict[str, None] = {}
    for place, cell in enumerate(cells, 1):
        name = cell.strip() or f"column {place}"
        names[f"{name} (column {place})" if name in names else name] = None
    return tuple(names)
