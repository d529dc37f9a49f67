"""Open whatever `--input` names."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tritonup.bulk.inputs.base import Input
from tritonup.bulk.inputs.folder import Folder, names_documents
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.task import Task
from tritonup.bulk.text import TextFile
from tritonup.client import Client


@contextmanager
def open_input(client: Client, model: str, path: Path, options: Options) -> Iterator[Input]:
    """Its `task` sends its rows. Each reader is imported only for its own kind of file."""
    task = Task.of(client, model, options)
    with ExitStack() as stack:
        start = b"" if options.format else _start(path)
        if start == b"\xd0\xcf\x11\xe0" and path.suffix.lower().startswith(".xls"):
            raise BulkError(
                f"{path} needs a password, or is in Excel's old format. Save it as .xlsx, without "
                "a password."
            )
        is_workbook = start == b"PK\x03\x04" and path.suffix.lower() in (".xlsx", ".xlsm")
        if options.sheet is not None and not is_workbook:
            raise BulkError(f"{path} is not an .xlsx workbook, so leave out --sheet.")
        if is_workbook:
            from tritonup.bulk.inputs.workbook import Workbook

            yield stack.enter_context(Workbook.open(path, task))
        elif start == b"PAR1":
            from tritonup.bulk.inputs.parquet import ParquetRows

            yield stack.enter_context(ParquetRows.open(path, task))
        elif names_documents(path, options):
            yield Folder(path, task)
        else:
            source = _text(stack.enter_context(TextFile.open(path, options)), task)
            with closing(source.task):
                yield source


def _text(file: TextFile, task: Task) -> Input:
    # These build on `Input`, and `source.py` in turn reads any input for `bench`.
    from tritonup.bulk.inputs.batch import BatchRows, is_batch
    from tritonup.bulk.inputs.json_array import JsonArray, is_array
    from tritonup.bulk.source import InputRows

    if is_array(file, task.options):
        return JsonArray(file, task)
    return BatchRows(file, task) if is_batch(file, task.options) else InputRows(file, task)


def _start(path: Path) -> bytes:
    with suppress(OSError):  # `TextFile` says why.
        if path.is_file():  # To look into a pipe would take bytes out of it.
            with path.open("rb") as stream:
                start = stream.read(5)
            return b"" if start[:4] == b"PAR1" and start[4:] != b"\x15" else start[:4]
    return b""
