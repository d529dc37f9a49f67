"""An input file as numbered lines, in whatever encoding and line ends it was saved."""

import codecs
import gzip
import hashlib
import io
import mimetypes
import os
import re
import shutil
import stat
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from tritonup.bulk.options import BulkError, Options
from tritonup.text import STRAY_BYTE, marked_encoding

MOST_ROW_CHARACTERS = 16 << 20
TOO_LONG = "The row is longer than the limit of 16,777,216 characters."
_HOW_TO_SEND_FILES = "To send each file as one row, give --input their folder."
_QUOTED_CELL = re.compile(r'(?<![^,;\t|\r\ufeff])"(?:[^"]|"")*+"?')
_JPEG_OR_PNG = (b"\xff\xd8\xff", b"\x89PNG")
_NOT_TEXT = {
    b"PK\x03\x04": "a workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"PAR1\x15": "a Parquet file",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"\x93NUMPY": "a NumPy array",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zXZ": "compressed with xz",
}


class Line(NamedTuple):
    number: int
    text: str
    """With its line end. Of a line past the limit, only the start."""
    whole: bool


class TextFile:
    """Can be read many times, but only once at a time."""

    def __init__(self, name: str, stream: IO[bytes], options: Options) -> None:
        self.name, self._stream, self._skipped = name, stream, options.skip_lines
        self._stamp = self._current_stamp()
        self._zipped = stream.read(2) == b"\x1f\x8b"
        with self.content() as content:
            head = content.read(1 << 16)
        self.encoding = _encoding(name, head, options.encoding)
        self._line_end = _line_end(head.decode(self.encoding, "replace"))

    @classmethod
    @contextmanager
    def open(cls, path: Path, options: Options) -> Iterator["TextFile"]:
        """`-` is standard input."""
        with ExitStack() as stack:
            piped = str(path) == "-"
            try:
                stream: IO[bytes] = (
                    sys.stdin.buffer if piped else stack.enter_context(path.open("rb"))
                )
                if piped or not stat.S_ISREG(os.fstat(stream.fileno()).st_mode):
                    # It is read twice: first to check and count it.
                    copy = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(stream, copy)
                    copy.seek(0)
                    stream = copy
            except IsADirectoryError:
                raise BulkError(
                    f"{path} is a folder, not a file of rows. {_HOW_TO_SEND_FILES}"
                ) from None
            except OSError as error:
                raise BulkError(f"Cannot read {path}: {error.strerror}.") from None
            yield cls("standard input" if piped else str(path), stream, options)

    def digest(self) -> str:
        with self.content() as content:
            return hashlib.file_digest(content, "sha256").hexdigest()

    def require_unchanged(self) -> None:
        if self._current_stamp() != self._stamp:
            raise BulkError(f"{self.name} changed during the run, so the results may not match it.")

    def lines(self) -> Iterator[Line]:
        """Bytes that the encoding does not allow stay as surrogates."""
        with self.content() as content:
            text = io.TextIOWrapper(content, self.encoding, "surrogateescape", self._line_end)
            number = 0
            while line := text.readline(MOST_ROW_CHARACTERS):
                number += 1
                rest, whole = line, True
                while len(rest) == MOST_ROW_CHARACTERS and not rest.endswith(self._line_end):
                    rest, whole = text.readline(MOST_ROW_CHARACTERS), False
                if number > self._skipped:
                    # Files that were joined have a byte-order mark at each joint.
                    yield Line(number, line.lstrip("\ufeff") if whole else line[:200], whole)

    @contextmanager
    def content(self) -> Iterator[Any]:
        """Its bytes from the start, unzipped."""
        try:
            os.lseek(self._stream.fileno(), 0, os.SEEK_SET)
            with open(self._stream.fileno(), "rb", closefd=False) as raw:
                yield gzip.GzipFile(fileobj=raw) if self._zipped else raw
        except (OSError, EOFError, zlib.error) as error:
            raise BulkError(f"Cannot read {self.name} to its end: {error}.") from None
        except UnicodeError:
            raise _not_text(self.name) from None

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._stream.fileno())
        return status.st_size, status.st_mtime_ns


def _line_end(start: str) -> str:
    """Among line feeds, a lone carriage return is part of a text.

    Excel for the Mac ends rows with carriage returns, yet keeps line feeds inside quoted cells.
    """
    views = (start.rstrip("\r\n") if "\n" in start else start, _QUOTED_CELL.sub("", start))
    return "\r" if any("\r" in view and "\n" not in view for view in views) else "\n"


def _encoding(name: str, head: bytes, chosen: str | None) -> str:
    for start, kind in _NOT_TEXT.items():
        if head.startswith(start):
            raise BulkError(f"{name} is {kind}. Export it as .xlsx, CSV, JSON Lines or plain text.")
    if marked := marked_encoding(head):
        return marked.removesuffix("-sig")  # `lines` drops that mark, wherever it stands.
    by_name = (mimetypes.guess_type(name)[0] or "").partition("/")[0]
    media = "image" if head.startswith(_JPEG_OR_PNG) else by_name
    if media in ("image", "audio", "video") and b"\0" in head:
        raise BulkError(f"{name} holds {media} data, not rows of text. {_HOW_TO_SEND_FILES}")
    if chosen:
        try:
            "".encode(chosen)
            return codecs.lookup(chosen).name
        except LookupError:
            raise BulkError(f"There is no encoding `{chosen}`. Try utf-8 or cp1252.") from None
    # Version 1 reads UTF-16 without a mark. Libraries that detect it also take some UTF-8 for it.
    even, odd = head[::2].count(0), head[1::2].count(0)
    for encoding, zeros, others in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if zeros > len(head) / 4 and others <= zeros / 10:
            return encoding
    if head.find(b"\n\0") % 2 == 0:  # Other scripts than Latin have zeros only at spaces and ends.
        return "utf-16-le"
    if even + odd > max(4, len(head) / 50) and STRAY_BYTE.search(
        head.decode("utf-8", "surrogateescape")
    ):
        raise _not_text(name)
    return "utf-8"


def _not_text(name: str) -> BulkError:
    return BulkError(
        f"{name} is binary data, or text that is damaged or in another encoding. If it is text, "
        f"save it as UTF-8 or name its encoding with --encoding. {_HOW_TO_SEND_FILES}"
    )
