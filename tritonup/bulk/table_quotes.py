"""A text that opens with a quote and a later one that ends in a quote make valid CSV.

The rows between them then pass for one cell. Only their looks tell that from a text of many lines.
"""

import re
from collections.abc import Iterable, Iterator

from tritonup.bulk.numbers import looks_numeric
from tritonup.bulk.options import BulkError
from tritonup.bulk.table_header import Record

_QUOTED = re.compile(r'"[^"]*"')
_INCHES = re.compile(r' \d\d?(\.\d)?"')
_THOUSANDS = re.compile(r'(?<=[ $€£])\d{1,3}(,\d{3})+(?!\d)|^\d{1,3}(,\d{3})+"$')
# What stands in a column of numbers: something with a digit, or a word for none.
_AMONG_NUMBERS = re.compile(r"[^\s\d]*\d\S*|n/?a|nan|null|none|[-?]?", re.IGNORECASE)


def without_stray_quotes(
    source: str, records: Iterable[Record], delimiter: str, width: int
) -> Iterator[Record]:
    """Raises `BulkError`, at the latest after the last record, if a cell could be several rows."""
    first = suspects = others = 0
    escapes = False
    for record in records:
        if '"' in record.text:
            lines = [line for line in re.split(r"[\r\n]+", record.text) if line.strip()]
            careful = (width == 1 or len(lines) > 1) and _quotes_with_care(record, delimiter)
            escapes = escapes or careful
            if len(lines) > 1 and not careful and _could_be_rows(record, lines, delimiter, width):
                first, suspects = first or record.line, suspects + 1
            else:
                others += len(lines) > 1
        yield record
    # The one sign that a single column gives is weak: among many long texts, some end in a digit.
    if suspects and not (width == 1 and escapes and others > suspects):
        raise BulkError(
            f"{source}:{first} has a quote that is closed only on a later line, and "
            "the lines up to there look like rows of their own. If the file's quotes are "
            "only text, add --quoting none. If that is one cell, add --quoting csv."
        )


def breaks(line: str, delimiter: str) -> int:
    """How many of its delimiters part cells, unlike those of `Yes, please` and `Dear Sam,`."""
    if delimiter == "\t":
        return line.count(delimiter)
    inner = len(re.findall(rf"{re.escape(delimiter)}(?=\S)", line))
    return inner and inner + line.endswith(delimiter)


def _quotes_with_care(record: Record, delimiter: str) -> bool:
    """Whether its writer doubles quotes, or quotes every cell. Another record's writer may not."""
    inside = f"[^{re.escape(delimiter)}\r\n]"
    doubled = any('"' in cell for cell in record.cells) and re.search(
        f'{inside}""|""{inside}', record.text
    )
    return bool(doubled) or any(c.isalnum() and f'"{c}"' in record.text for c in record.cells)


def _could_be_rows(record: Record, lines: list[str], delimiter: str, width: int) -> bool:
    if width == 1:  # Any line could be a row, so only a mark for inches tells.
        return re.search(r'[0-9]"\s*$', lines[-1]) is not None
    spaced = f"{delimiter} " in _QUOTED.sub('""', record.text)
    # Otherwise a line that ends in its only delimiter is a greeting, such as `Dear Sam,`.
    may_end_empty = bool(_INCHES.search(lines[-1])) or not record.cells[-1].strip()
    spanning = next((at for at, c in enumerate(record.cells) if "\n" in c or "\r" in c), 0)
    # From the nearer end of a line, since a text may hold delimiters.
    numbers = [
        at if at < spanning else at - len(record.cells)
        for at, cell in enumerate(record.cells)
        if at != spanning and looks_numeric(cell)
    ]

    def is_row(line: str) -> bool:
        line = line if spaced or delimiter != "," else _THOUSANDS.sub("0", line)
        cells = line.split(delimiter)
        parted = len(cells) - 1 if spaced else breaks(line, delimiter)
        if max(parted, may_end_empty and line.endswith(delimiter)) < width - 1:
            return False
        return all(
            _AMONG_NUMBERS.fullmatch(cell := cells[at].strip()) or looks_numeric(cell)
            for at in numbers
            if -len(cells) <= at < len(cells)
        )

    rows = [is_row(line) for line in lines]
    ends, count, half = rows[0] and rows[-1], sum(rows), len(rows) / 2
    # One end is a row in any case. Where no column of numbers bears it out, more lines must be.
    if numbers:
        return ends or count > half
    return (ends and count >= half) or count > max(2, half)
