"""Judge a run before there is a server for it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from tritonup.bulk.destination import open_destination
from tritonup.bulk.inputs.opening import open_input
from tritonup.bulk.options import GIVEN_UP, BulkError, Options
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
    needs_front: bool = False
    """Whether the rows go to the OpenAI front, as those of a Batch file do."""
    warnings: tuple[str, ...] = ()
    """What the rows to send will lack, though they will not fail."""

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
    options, path = options or Options(), None if output is None else Path(output)
    client, any_release = (
        UnservedClient(signature, release or ""),
        release is None or options.any_release,
    )
    with (
        open_input(client, model, Path(input), options) as source,
        open_destination(source, path, any_release=any_release, checking=True) as to,
    ):
        unfit, first = 0, ""
        for row in to.rows:
            given_up = GIVEN_UP * (row.line in options.give_up_on)
            if failure := given_up or row.error or source.misfit(row):
                unfit, first = unfit + 1, first or f"{source.place(row)}: {failure}"
        return FileCheck(
            total=source.total,
            done=to.earlier.rows,
            failed=to.earlier.failed,
            unfit=unfit,
            first_unfit=first,
            notes=tuple(source.notes),
            warnings=source.warnings(),
            needs_front=source.task.needs_front,
        )


class UnservedClient(Client):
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
