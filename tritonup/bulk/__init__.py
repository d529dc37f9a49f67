"""Push many rows through a model: batched, in order, and resumable."""

from tritonup.bulk.files import Progress, ainfer_file, infer_file
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.rows import ainfer_rows, infer_rows
from tritonup.bulk.task import Result

__all__ = [
    "BulkError",
    "Options",
    "Progress",
    "Result",
    "ainfer_file",
    "ainfer_rows",
    "infer_file",
    "infer_rows",
]
