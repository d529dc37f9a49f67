"""Judge a run before there is a server for it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NoReturn

from tritonup.bulk.files import identity_of
from tritonup.bulk.formats import choose_format
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.output import Earlier, catch_up, inspect
from tritonup.bulk.source import InputRows
from tritonup.bulk.task import Task
from tritonup.bulk.text import TextFile
from tritonup.client import Client, Signature


@dataclass(frozen=True, kw_only=True)
class FileCheck:
    """What a run would find."""

    total: int
    done: int
    """Rows that earlier runs wrote."""
    failed: int
    """How many of `done` failed."""
    unfit: int
    """How many of the other rows will fail without being sent."""
    first_unfit: str = ""
    """The first of those, with its cause."""
    notes: tuple[str, ...] = ()

    @property
    def to_send(self) -> int:
        return self.total - self.done - self.unfit


def check_file(
    signature: Signature,
    model: str,
    input: str | Path,
    output: str | Path | None,
    options: Options | None = None,
    *,
    release: str | None = None,
) -> FileCheck:
    """Read every row, and raise the `BulkError` that `infer_file` would raise before it sends.

    `signature` is what the server will report. Without `release`, any may have begun the output.
    """
    task = Task.of(_Unserved(signature, release or ""), model, options or Options())
    path = None if output is None else Path(output)
    with ExitStack() as stack:
        source = InputRows(stack.enter_context(TextFile.open(Path(input), task.options)), task)
        form = choose_format(path, source.columns, task.outputs)
        rows, earlier = source.rows(), Earlier()
        if path:
            any_release = release is None or task.options.any_release
            identity = identity_of(source, task)
            if stream := stack.enter_context(inspect(path, identity, any_release=any_release)):
                earlier = catch_up(path, stream, form, rows)
        unfit, first = 0, ""
        for row in chain([earlier.next_row] if earlier.next_row else [], rows):
            if failure := row.error or source.misfit(row):
                unfit, first = unfit + 1, first or f"Line {row.line}: {failure}"
        return FileCheck(
            total=source.total,
            done=earlier.rows,
            failed=earlier.failed,
            unfit=unfit,
            first_unfit=first,
            notes=tuple(source.notes),
        )


class _Unserved(Client):
    """A model of which only the tensors are known."""

    def __init__(self, signature: Signature, release: str) -> None:
        self._signature, self.release = signature, release

    def signature(self, model: str, *, version: str = "") -> Signature:
        return self._signature

    def infer(self, model: str, inputs: Mapping[str, Any], **options: Any) -> NoReturn:
        raise BulkError(f"No server has `{model}` yet.")

    def stream(self, model: str, body: Mapping[str, Any], **options: Any) -> Iterator[Any]:
        self.infer(model, body)

    def close(self) -> None:
        pass
