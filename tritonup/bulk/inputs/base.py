"""What every input offers: its rows, which are checked and counted before any is sent."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from tritonup.bulk.fields import fold, listing
from tritonup.bulk.formats import Format, Keeping, choose_format
from tritonup.bulk.numbers import DecimalMarks
from tritonup.bulk.options import BulkError
from tritonup.bulk.output import Earlier
from tritonup.bulk.task import Result, Task
from tritonup.errors import InferenceError

_MOST_COLUMNS = 200


class Input(ABC):
    format: str
    typed = True
    """False where text may stand for a number, and a blank for no value, as in a table."""

    def __init__(self, name: str, task: Task) -> None:
        self.name, self.task = name, task
        self.notes: list[str] = []
        self.total = 0
        self.columns: dict[str | None, None] = {}
        """The keys that rows have, in order. `None` stands for a row that is a bare value."""

    @abstractmethod
    def rows(self) -> Iterator[Result]:
        """From the first, each time."""

    @abstractmethod
    def digest(self) -> str:
        """A run resumes only while this stays the same."""

    def require_unchanged(self) -> None:  # noqa: B027
        """At the end of a run, for an input that was read all through it."""

    def warnings(self) -> tuple[str, ...]:
        """What the rows that were read so far lack, though they did not fail."""
        return ()

    def memo(self) -> Iterator[bytes]:
        """Lines that the next run gets in `recall`."""
        return iter(())

    def recall(self, memo: Iterator[bytes]) -> None:  # noqa: B027
        """Give the rows in the order that an earlier run did."""

    def rest(self, earlier: Earlier, rows: Iterator[Result]) -> Iterator[Result]:
        """The rows still to do, once `catch_up` has passed over the others."""
        return chain([earlier.next_row] if earlier.next_row else [], rows)

    def output_format(self, path: Path | None) -> Format:
        kept = self.kept_columns()
        form = choose_format(path, kept, self.task.outputs)
        return form if self.task.options.keep is None else Keeping(form, kept)

    def kept_columns(self) -> list[str | None]:
        if self.task.options.keep is None:
            return list(self.columns)
        names = [name for name in self.columns if name is not None]
        return list(dict.fromkeys(self._chosen(self.task.options.keep, names)))

    def misfit(self, row: Result) -> str:
        """Why the row cannot be sent."""
        try:
            self.task.payload(row, typed=self.typed)
        except InferenceError as error:
            return str(error)
        return ""

    def survey(self, *, semicolons: bool = False) -> None:
        marks = DecimalMarks(self.name, semicolons=semicolons)
        fits, first_failure = False, ""
        for row in self.rows():
            self.total += 1
            if len(self.columns) < _MOST_COLUMNS or not self.typed:
                keys = row.input if isinstance(row.input, dict) else [None]
                self.columns.update(dict.fromkeys(keys))
            if row.error is None and self.task.options.decimal is None:
                marks.see(row.line, self.task.fields.numeric_texts(row.input), row.input)
            if not fits:
                failure = row.error or self.misfit(row)
                fits = not failure
                first_failure = first_failure or f"{self.place(row)}: {failure}"
        marks.require_clear()
        if not self.total:
            raise BulkError(f"{self.name} has no rows.")
        if not fits:
            raise BulkError(f"No row of {self.name} fits the model. {first_failure}")

    def place(self, row: Result) -> str:
        """Where a person finds the row."""
        return f"Row {row.line}"

    def _chosen(self, choices: Sequence[str], names: list[str]) -> Iterator[str]:
        for choice in filter(None, choices):
            found = [choice] if choice in names else [n for n in names if fold(n) == fold(choice)]
            if len(found) == 1:
                yield found[0]
            elif "," in choice:
                yield from self._chosen(choice.split(","), names)
            else:
                raise BulkError(
                    f"{self.name} has no column `{choice}` to keep. Give --keep one of those that "
                    f"it has: {listing(names) or 'there are none'}."
                )
