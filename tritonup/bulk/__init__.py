"""Push many rows through a model: batched, in order, and resumable."""

from tritonup.bulk.files import RowCounts, ainfer_file, infer_file
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.rows import ainfer_rows, infer_rows
from tritonup.bulk.task import Result

Progress = RowCounts  # Its name in version 1.

__all__ = [
    "BulkError",
    "Options",
    "Progress",
    "Result",
    "RowCounts",
    "ainfer_file",
    "ainfer_rows",
    "infer_file",
    "infer_rows",
]
