"""A Parquet file, read a few rows at a time."""

import base64
import datetime
import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedReader
from itertools import count
from pathlib import Path
from typing import Any

from tritonup.bulk.arrow import load_pyarrow
from tritonup.bulk.inputs.base import Input
from tritonup.bulk.options import BulkError
from tritonup.bulk.task import Result, Task

_BATCH_BYTES = 1 << 20
_MOST_BATCH_ROWS = 1024


class ParquetRows(Input):
    format = "parquet"

    @classmethod
    @contextmanager
    def open(cls, path: Path, task: Task) -> Iterator["ParquetRows"]:
        with path.open("rb") as stream:
            yield cls(str(path), stream, task)

    def __init__(self, name: str, stream: BufferedReader, task: Task) -> None:
        super().__init__(name, task)
        self._arrow, self._stream = load_pyarrow(), stream
        self._stamp = self._current_stamp()
        with self._reading():
            # Without a buffer it reads whole row groups, and pandas puts a million rows in one.
            self._file = self._arrow.parquet.ParquetFile(
                stream, buffer_size=_BATCH_BYTES, pre_buffer=False
            )
        self.schema = self._file.schema_arrow
        self.columns.update(dict.fromkeys(self.schema.names))
        if len(self.columns) < len(self.schema):
            raise BulkError(f"{name} has two columns of one name. Rename one of them.")
        self.survey()

    def rows(self) -> Iterator[Result]:
        line, names = count(1), self.schema.names
        for batch in self.batches(names):
            with self._reading():
                columns = [self._values(column) for column in batch.columns]
            for values in zip(*columns, strict=True):
                yield Result(next(line), dict(zip(names, values, strict=True)))

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        """These columns as Arrow has them."""
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        widest = max((g.total_byte_size // max(g.num_rows, 1) for g in groups), default=0)
        size = min(_BATCH_BYTES // (widest + 1) + 1, _MOST_BATCH_ROWS)
        with self._reading():
            # One group at a time, or the reader keeps the buffers of those that it has passed.
            for group in range(self._file.num_row_groups):
                for batch in self._file.iter_batches(size, [group], use_threads=False):
                    yield batch.select(names)

    def digest(self) -> str:
        self._stream.seek(0)
        return hashlib.file_digest(self._stream, "sha256").hexdigest()

    def require_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise BulkError(f"{self.name} changed during the run, so the results may not match it.")

    def _values(self, column: Any) -> list[Any]:
        kinds = self._arrow.types
        if kinds.is_string(column.type) or kinds.is_integer(column.type):
            return list(column.to_pylist())
        if (plain := self._in_microseconds(column.type)) != column.type:
            column = column.cast(plain, safe=False)
        return [_plain(value) for value in column.to_pylist()]

    def _in_microseconds(self, kind: Any) -> Any:
        """pandas writes nanoseconds, which Python's times cannot hold."""
        arrow, kinds = self._arrow, self._arrow.types
        if kinds.is_struct(kind):
            return arrow.struct([f.with_type(self._in_microseconds(f.type)) for f in kind])
        if kinds.is_list(kind):
            return arrow.list_(kind.value_field.with_type(self._in_microseconds(kind.value_type)))
        if getattr(kind, "unit", "") != "ns":
            return kind
        if kinds.is_timestamp(kind):
            return arrow.timestamp("us", kind.tz)
        return arrow.duration("us") if kinds.is_duration(kind) else arrow.time64("us")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OSError, ValueError, OverflowError) as error:
            raise BulkError(
                f"Cannot read {self.name} as Parquet, so write it again. {error}"
            ) from None

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns


def _plain(value: Any) -> Any:
    """As JSON Lines would hold it."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)
