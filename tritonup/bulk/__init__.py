"""Push many rows through a model: batched, in order, and resumable."""

from tritonup.bulk.checking import FileCheck, check_file
from tritonup.bulk.files import RowCounts, ainfer_file, infer_file
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.rows import ainfer_rows, infer_rows
from tritonup.bulk.task import Result
from tritonup.bulk.trial import Trial, try_file

Progress = RowCounts  # Its name in version 1.

__all__ = [
    "BulkError",
    "FileCheck",
    "Options",
    "Progress",
    "Result",
    "RowCounts",
    "Trial",
    "ainfer_file",
    "ainfer_rows",
    "check_file",
    "infer_file",
    "infer_rows",
    "try_file",
]
