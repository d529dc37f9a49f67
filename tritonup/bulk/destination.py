"""Bring an input and an output together: what is done, what is left, and where it goes."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tritonup.bulk import output
from tritonup.bulk.formats import Format
from tritonup.bulk.inputs.base import Input
from tritonup.bulk.options import BulkError
from tritonup.bulk.output import Earlier
from tritonup.bulk.task import Result

# The options that change what is written. The others may differ from one run to the next.
_DECISIVE = ("decimal", "encoding", "delimiter", "header", "skip_lines")
# The notes of earlier releases lack these, so they are noted only when they are set.
_DECISIVE_IF_SET = ("prompt", "schema", "keep")


@dataclass(frozen=True)
class Destination:
    form: Format
    stream: IO[bytes]
    earlier: Earlier
    rows: Iterator[Result]
    """Those that the output lacks."""


@contextmanager
def open_destination(
    source: Input, path: Path | None, *, any_release: bool, checking: bool = False
) -> Iterator[Destination]:
    """Leave it without an error only when every row is written, unless `checking`."""
    form = source.output_format(path)
    if path is None:
        yield Destination(form, sys.stdout.buffer, Earlier(), source.rows())
        source.require_unchanged()
        return
    identity, parquet = _identity(source), None
    if path.suffix.lower() == ".parquet":
        from tritonup.bulk.parquet_output import ParquetOutput

        parquet = ParquetOutput(path, source)
        if earlier := parquet.finished(identity, any_release=any_release):
            source.recall(output.read_memo(path))
            source.rest(earlier, iter(()))
            if source.total != earlier.rows:
                raise BulkError(
                    f"{path} is finished, and a Parquet file cannot take the files that are new "
                    f"in {source.name}. Run those by themselves, with another --output."
                )
            parquet.drop_journal()
            yield Destination(form, io.BytesIO(), earlier, iter(()))
            return
        path = parquet.journal
    opened = output.inspect if checking else output.claim
    with opened(path, identity, any_release=any_release) as stream:
        source.recall(output.read_memo(path))
        rows = source.rows()
        earlier = output.catch_up(path, stream, form, rows)
        rows = source.rest(earlier, rows)
        if not checking:
            output.write_memo(path, source.memo())
        yield Destination(form, stream, earlier, rows)
        source.require_unchanged()
        if parquet and not checking:
            parquet.finish(stream)


def _identity(source: Input) -> dict[str, Any]:
    task, options = source.task, source.task.options
    tensors = [[s.name, s.datatype, s.shape] for s in task.signature.required_inputs]
    outputs = list((task.read_from or task.outputs).items())
    newer = {name: getattr(options, name) for name in _DECISIVE_IF_SET}
    return {
        "input": source.digest(),
        "model": [task.model, options.version, tensors, outputs],
        "release": task.client.release,
        "options": {
            **{name: getattr(options, name) for name in _DECISIVE},
            **{name: value for name, value in newer.items() if value is not None},
            "parameters": dict(options.parameters),
            "columns": dict(options.columns),
            "format": source.format,
            "chat": options.chat.digest if options.chat else None,
        },
    }
