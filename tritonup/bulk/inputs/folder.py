"""A folder or a glob, with one row for each file.

Files come and go between a stop and a resume. So a run notes its list of files, the next keeps the
part of it that has rows, and whatever else is there by then follows.
"""

import glob
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tritonup.bulk.fields import listing
from tritonup.bulk.inputs import documents
from tritonup.bulk.inputs.base import Input
from tritonup.bulk.options import BulkError, Options
from tritonup.bulk.output import START_ANEW, Earlier, is_note, note_of
from tritonup.bulk.task import Result, Task
from tritonup.client.values import describe
from tritonup.errors import InferenceError
from tritonup.text import counted

_HIDDEN = (".", "~$", "__MACOSX", "Thumbs.db", "desktop.ini")
_CALLED = {"document": "a document", "image": "an image", "audio": "a sound", "table": "a table"}


class _File(NamedTuple):
    name: str
    """Its path inside the folder."""
    size: int = -1
    changed: int = -1
    digest: str = ""


def names_documents(path: Path, options: Options) -> bool:
    if not os.path.lexists(path):
        return glob.has_magic(str(path))
    is_media = documents.kind_of(path) in ("image", "audio")
    is_one = is_media or path.suffix.lower() in (".pdf", ".docx")
    return os.path.isdir(path) or (is_one and not options.format)  # noqa: PTH112


class Folder(Input):
    format = "files"

    def __init__(self, path: Path, task: Task) -> None:
        super().__init__(str(path), task)
        self._kinds = _kinds_taken(task)
        self._root, names = self._list(path)
        self._present = self._files = [self._now(name) for name in sorted(names)]
        self._done = 0
        self._partly_read: set[str] = set()
        if not names:
            raise BulkError(f"{path} has no files, or only hidden ones.")
        data = sorted(set(names) - {"_SUCCESS"})  # Spark's mark beside the parts of a table.
        if data and all(documents.kind_of(Path(name)) == "table" for name in data):
            raise BulkError(
                f"{path} has only tables, such as {data[0]}, and each file of a folder is one "
                "row. Give --input one table at a time."
            )
        self.survey()

    def rows(self) -> Iterator[Result]:
        for place in range(self._done, len(self._files)):
            name = self._files[place].name
            yield Result(place + 1, {"path": name}, load=partial(self._read, name))

    def place(self, row: Result) -> str:
        return str(row.input["path"])

    def digest(self) -> str:
        return "files"  # `rest` compares them one by one.

    def kept_columns(self) -> list[str | None]:
        super().kept_columns()
        return ["path"]

    def warnings(self) -> tuple[str, ...]:
        # A resumed run also reads a file or two that already have their rows.
        names = [file.name for file in self._files[self._done :] if file.name in self._partly_read]
        if not names:
            return ()
        return (
            f"Pages without text, such as scans, are left out of "
            f"{counted(len(names), 'PDF')}: {listing(names)}. To "
            "include them, add their text with an OCR program such as OCRmyPDF.",
        )

    def memo(self) -> Iterator[bytes]:
        for file in self._files:
            noted = file if file.digest else file._replace(digest=self._digest_of(file))
            yield json.dumps(noted).encode() + b"\n"

    def recall(self, memo: Iterator[bytes]) -> None:
        try:
            noted = [_File(*json.loads(line)) for line in memo]
        except (ValueError, TypeError):
            raise BulkError(f"The output's .resume file is damaged. {START_ANEW}") from None
        self._files = noted or self._present

    def rest(self, earlier: Earlier, rows: Iterator[Result]) -> Iterator[Result]:
        waiting = {file.name: file for file in self._present}
        done = self._files[: earlier.rows]
        for file in done:
            if (now := waiting.pop(file.name, None)) and not self._is_same(file, now):
                raise BulkError(
                    f"{self._root / file.name} has changed since its row was written. Rename it "
                    "to give it a new row, or move it away to keep the old one. To start again, "
                    "choose another --output."
                )
        known = {file.name for file in self._files}
        if added := len(waiting.keys() - known):
            self.notes.append(f"Adding {counted(added, 'new file')} to the earlier run.")
        if gone := sum(file.name not in waiting for file in self._files[earlier.rows :]):
            self.notes.append(f"Leaving out {counted(gone, 'file')} that went away unprocessed.")
        self._files, self._done = [*done, *waiting.values()], len(done)
        self.total = len(self._files)
        return self.rows()

    def _read(self, name: str) -> Any:
        path, options = self._root / name, self.task.options
        if (kind := documents.kind_of(path)) not in self._kinds:
            raise InferenceError(
                f"The file is {_CALLED[kind]}, and `{self.task.model}` takes "
                f"{' or '.join(_CALLED[one] for one in self._kinds)}. To choose among files, give "
                "--input a pattern in quotes, such as 'docs/*.pdf'."
            )
        if not os.path.isfile(path):  # noqa: PTH113
            raise InferenceError("The file is gone, or is a link that leads nowhere.")
        if kind != "document":
            return documents.read_bytes(path)
        text, unread_pages = documents.read_text(path, options.encoding)
        if unread_pages:
            self._partly_read.add(name)
        return text if options.prompt is None else {"path": name, "text": text}

    def _list(self, path: Path) -> tuple[Path, list[str]]:
        """The folder, and the paths inside it."""
        if not os.path.lexists(path):
            path = path.expanduser()  # The shell leaves `~` alone in a quoted pattern.
            root = Path(*takewhile(lambda part: not glob.has_magic(part), path.parts))
            names = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
            names = [name for name in names if not (root / name).is_dir()]
            if not names:
                raise BulkError(f"No file matches {path}. Check the folder and the pattern.")
        elif path.is_dir():
            root, names = path, list(self._walk(path))
        else:
            return path.parent, [path.name]
        return root, [name for name in names if not _is_left_out(root, name)]

    def _walk(self, root: Path) -> Iterator[str]:
        def refuse(error: OSError) -> NoReturn:
            raise BulkError(f"Cannot read {error.filename}: {error.strerror}.")

        seen = set()
        for folder, inner, files in os.walk(root, onerror=refuse, followlinks=True):
            real = Path(folder).resolve()
            is_new = real not in seen  # A link may lead back up.
            seen.add(real)
            inner[:] = sorted(name for name in inner if is_new and not name.startswith(_HIDDEN))
            yield from (str(Path(folder, name).relative_to(root)) for name in files if is_new)

    def _now(self, name: str) -> _File:
        with suppress(OSError):  # Its row says why.
            status = (self._root / name).stat()
            return _File(name, status.st_size, status.st_mtime_ns)
        return _File(name)

    def _is_same(self, noted: _File, now: _File | None) -> bool:
        if now is None or now.size != noted.size:
            return False
        # Copying a folder changes its times.
        return now.changed == noted.changed or self._digest_of(now) == noted.digest

    def _digest_of(self, file: _File) -> str:
        with suppress(InferenceError):
            if 0 < file.size <= documents.MOST_BYTES:
                return hashlib.sha256(documents.read_bytes(self._root / file.name)).hexdigest()[:32]
        return "unread"


def _kinds_taken(task: Task) -> tuple[documents.Kind, ...]:
    options, specs = task.options, task.signature.required_inputs
    if len(specs) != 1:
        raise BulkError(
            f"A file can feed only a model with one input. {describe(task.signature)} "
            "Give --input a table with a column for each."
        )
    if options.columns or options.format or options.skip_lines or not options.header:
        raise BulkError(
            "Each file is one row, so leave out the options for tables, such as --column."
        )
    name, is_text = specs[0].name, options.prompt is not None or specs[0].datatype != "BYTES"
    if name in ("image", "audio") and not is_text:
        return ("image",) if name == "image" else ("audio",)
    if is_text or name in ("text", "text_input"):
        return ("document",)
    return ("document", "image", "audio")


def _is_left_out(root: Path, name: str) -> bool:
    """What the system hides, and the outputs of runs, with the notes beside them."""
    hidden = any(part.startswith(_HIDDEN) for part in name.split("/"))
    return hidden or is_note(root / name) or is_note(note_of(root / name))
