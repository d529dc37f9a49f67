"""Results as Parquet.

A Parquet file is unreadable until its footer is written. So a run writes JSON Lines beside it,
which resumes like any other output, and converts that when the last row is in.
"""

import json
import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from tritonclient.utils import triton_to_np_dtype

from tritonup.bulk import column_types as types
from tritonup.bulk import output
from tritonup.bulk.arrow import load_pyarrow
from tritonup.bulk.formats import column_names
from tritonup.bulk.inputs.base import Input
from tritonup.bulk.inputs.parquet import ParquetRows
from tritonup.bulk.options import BulkError

_CHUNK_BYTES = 1 << 20
_GROUP_BYTES = 4 << 20
_COUNTS = b"tritonup"


@dataclass
class _Column:
    part: str
    """Of a record."""
    key: str | None = None
    kind: types.Kind = None
    single: bool = False
    """Whether it is a tensor of one value, which is written without its lists."""
    numbers: tuple[Any, int] | None = None
    """A tensor's NumPy type and its dimensions."""

    def value(self, record: Mapping[str, Any]) -> Any:
        found = record.get(self.part)
        if self.part in ("input", "output"):
            found = (found if isinstance(found, dict) else {None: found}).get(self.key)
        while self.single and isinstance(found, list) and len(found) == 1:
            (found,) = found
        return found

    def array(self, arrow: Any, records: list[Any]) -> Any:
        values = [self.value(record) for record in records]
        if not self.numbers:
            kind = types.arrow_type(arrow, self.kind)
            return arrow.array([types.converted(value, self.kind) for value in values], kind)
        dtype, depth = self.numbers
        kind = arrow.from_numpy_dtype(dtype)
        for _ in range(depth):
            kind = arrow.list_(kind)
        # Through NumPy, which also reads the words NaN and Infinity.
        tensors = (None if value is None else np.array(value, dtype) for value in values)
        return arrow.array([t if t is None or depth == 1 else t.tolist() for t in tensors], kind)


class ParquetOutput:
    def __init__(self, path: Path, source: Input) -> None:
        self._path, self._source, self._arrow = path, source, load_pyarrow()
        self.journal = path.with_name(f"{path.name}.partial")

    def finished(self, identity: Mapping[str, Any], *, any_release: bool) -> output.Earlier | None:
        """What an earlier run left in the file, if it came to its end."""
        if not output.is_begun(self._path, identity, any_release=any_release):
            return None
        try:
            counts = self._arrow.parquet.read_metadata(self._path).metadata[_COUNTS]
            return output.Earlier(**json.loads(counts))
        except (self._arrow.ArrowException, OSError, KeyError, TypeError, ValueError):
            raise output.edited(self._path) from None

    def finish(self, journal: IO[bytes]) -> None:
        """A kill at any step leaves either the journal or the whole file, each with its note."""
        unfinished = self._path.with_name(f".{self._path.name}.tmp")
        try:
            with unfinished.open("wb") as stream:
                self._convert(journal, stream)
                stream.flush()
                os.fsync(stream.fileno())
            shutil.copyfile(output.note_of(self.journal), output.note_of(self._path))
            unfinished.replace(self._path)
        except self._arrow.ArrowException as error:
            raise BulkError(
                f"Cannot write {self._path}. {error}\nThe results are in {self.journal}, as JSON "
                "Lines."
            ) from None
        finally:
            unfinished.unlink(missing_ok=True)
        self.drop_journal()

    def drop_journal(self) -> None:
        if output.note_of(self.journal).exists():
            self.journal.unlink(missing_ok=True)
            output.note_of(self.journal).unlink(missing_ok=True)

    def _convert(self, journal: IO[bytes], stream: IO[bytes]) -> None:
        arrow, source, kept = self._arrow, self._source, self._source.kept_columns()
        # The columns of a Parquet input are copied from it, with their own types.
        copied = [str(name) for name in kept] if isinstance(source, ParquetRows) else []
        inputs = [] if copied else [_Column("input", name) for name in kept]
        columns = [_Column("line"), *inputs, *self._outputs(), _Column("error", kind="string")]
        counts = _learn_types(journal, [column for column in columns if not column.numbers])
        names = column_names(kept, source.task.outputs)

        def batch(records: list[Any], originals: Iterable[Any] = ()) -> Any:
            line, *others = (column.array(arrow, records) for column in columns)
            return arrow.record_batch([line, *originals, *others], names)

        journal.seek(0)
        if copied and isinstance(source, ParquetRows):
            batches = (
                batch([json.loads(line) for line in islice(journal, len(one))], one.columns)
                for one in source.batches(copied)
            )
        else:
            chunks = iter(lambda: journal.readlines(_CHUNK_BYTES), [])
            batches = (batch([json.loads(line) for line in chunk]) for chunk in chunks)
        groups = map(arrow.Table.from_batches, _grouped(batches))
        first = next(groups)
        schema = first.schema.with_metadata({_COUNTS: json.dumps(counts)})
        with arrow.parquet.ParquetWriter(stream, schema) as writer:
            writer.write_table(first)
            for group in groups:
                writer.write_table(group)

    def _outputs(self) -> Iterator[_Column]:
        task = self._source.task
        datatypes = {spec.name: spec.datatype for spec in task.signature.outputs}
        for name, shape in task.outputs.items():
            single = -1 not in shape and math.prod(shape) == 1
            if task.options.schema is not None:
                kind = types.declared(task.options.schema["properties"][name])
                yield _Column("output", name, kind)
            elif task.signature.decoupled or datatypes[name] == "BYTES":
                yield _Column("output", name, single=single)
            else:
                # Few readers of Parquet know 16-bit floats.
                datatype = "FP32" if datatypes[name] in ("FP16", "BF16") else datatypes[name]
                numbers = np.dtype(triton_to_np_dtype(datatype)), 0 if single else len(shape)
                yield _Column("output", name, single=single, numbers=numbers)


def _learn_types(journal: IO[bytes], columns: list[_Column]) -> dict[str, int]:
    """Returns the counts of rows."""
    journal.seek(0)
    rows = failed = 0
    for record in map(json.loads, journal):
        rows, failed = rows + 1, failed + ("error" in record)
        for column in columns:
            column.kind = types.joined(column.kind, types.observed(column.value(record)))
    return {"rows": rows, "failed": failed}


def _grouped(batches: Iterable[Any]) -> Iterator[list[Any]]:
    group, size = [], 0
    for batch in batches:
        group.append(batch)
        size += batch.nbytes
        if size >= _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group
