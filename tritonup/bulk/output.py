"""The output file, which is its own record of progress, and the note that says whose it is."""

import fcntl
import json
import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tritonup.bulk.formats import Format
from tritonup.bulk.options import BulkError
from tritonup.bulk.task import Result

_NOTE_START = b'{"tritonup": 1'
START_ANEW = "To start again, delete it or choose another --output."
_CHANGES = {
    "input": "another input file, or one that has changed since",
    "model": "another model, or another version of it",
    "options": "other options",
    "release": "another release. If this model is the same in both, add --any-release",
}


@dataclass
class Earlier:
    """What earlier runs wrote."""

    rows: int = 0
    failed: int = 0
    answered: Result | None = None
    next_row: Result | None = None


def note_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.resume")


def is_note(path: Path) -> bool:
    with suppress(OSError):
        return path.suffix == ".resume" and path.is_file() and _read_note(path) is not None
    return False


@contextmanager
def claim(path: Path, identity: Mapping[str, Any], *, any_release: bool) -> Iterator[IO[bytes]]:
    """Open and lock a file that is new, empty, or from a run with the same identity."""
    note = note_of(path)
    with ExitStack() as stack:
        try:
            _require_file(path)
            stream = stack.enter_context(path.open("a+b"))
            try:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise BulkError(f"Another run is writing {path}. Wait for it to end.") from None
            if os.fstat(stream.fileno()).st_size:
                _require_same(path, _read_note(note), identity, any_release)
            else:
                _write_note(note, identity)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        except OSError as error:
            with suppress(OSError):
                stack.close()  # It flushes, and on a full disk fails again.
            raise BulkError(f"Cannot write {error.filename or path}: {error.strerror}.") from None


@contextmanager
def inspect(path: Path, identity: Mapping[str, Any], *, any_release: bool) -> Iterator[IO[bytes]]:
    """`claim`, which leaves no new file behind."""
    note = note_of(path)
    made = [one for one in (path, note) if not os.path.lexists(one)]
    with claim(path, identity, any_release=any_release) as stream:
        try:
            yield stream
        finally:
            for one in made:
                one.unlink(missing_ok=True)


def is_begun(path: Path, identity: Mapping[str, Any], *, any_release: bool) -> bool:
    """For a file that is written whole: whether this run has made it. Any other's is refused."""
    note = note_of(path)
    try:
        _require_file(path)
        if path.exists() and path.stat().st_size:
            _require_same(path, _read_note(note), identity, any_release)
            return True
        if note.exists():
            with note.open("rb") as stream:
                _require_own(note, stream)
    except OSError as error:
        raise BulkError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    return False


def read_memo(path: Path) -> Iterator[bytes]:
    """The lines of an output's note after the first, which are the input's to fill."""
    with note_of(path).open("rb") as stream:
        stream.readline()
        yield from stream


def write_memo(path: Path, lines: Iterable[bytes]) -> None:
    note, lines = note_of(path), iter(lines)
    if first := next(lines, b""):
        unfinished = note.with_name(f".{note.name}.tmp")
        with note.open("rb") as old, unfinished.open("wb") as new:
            new.write(old.readline() + first)
            new.writelines(lines)
            new.flush()
            os.fsync(new.fileno())
        unfinished.replace(note)


def catch_up(path: Path, stream: IO[bytes], form: Format, rows: Iterator[Result]) -> Earlier:
    """Pass over the rows that the file has, and drop what follows the last whole one."""
    earlier = Earlier()
    stream.seek(0)
    end = 0
    if _begins(path, stream, form.header):
        for row in rows:
            closing = _closing(stream, form) if _opens(path, stream, form, row) else None
            if closing is None:
                earlier.next_row = row
                break
            end = stream.tell()
            earlier.rows += 1
            if form.is_failure(closing):
                earlier.failed += 1
            else:
                earlier.answered = row
        else:
            if stream.read(1):
                raise edited(path)
    if stream.seek(0, os.SEEK_END) != end:
        stream.truncate(end)
    return earlier


def _opens(path: Path, stream: IO[bytes], form: Format, row: Result) -> bool:
    start = stream.tell()
    try:
        return _begins(path, stream, form.opening(row))
    except BulkError:
        stream.seek(start)
        return _begins(path, stream, form.former_opening(row))


def _begins(path: Path, stream: IO[bytes], expected: bytes) -> bool:
    """Read past `expected`. False if the file ends inside it."""
    found = stream.read(len(expected))
    if found == expected:
        return True
    # After a power cut, a file can end in zeros.
    rest_is_zeros = not any(chunk.strip(b"\0") for chunk in iter(lambda: stream.read(1 << 16), b""))
    if rest_is_zeros and expected.startswith(found.rstrip(b"\0")):
        return False
    raise edited(path)


def _closing(stream: IO[bytes], form: Format) -> bytes | None:
    closing = b""
    while line := stream.readline():
        closing += line
        if form.is_whole(closing):
            return closing
    return None


def edited(path: Path) -> BulkError:
    return BulkError(
        f"{path} was changed after tritonup wrote it, so the run cannot resume. {START_ANEW}"
    )


def _read_note(note: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, ValueError), note.open("rb") as stream:
        if stream.read(len(_NOTE_START)) == _NOTE_START:
            return dict(json.loads(_NOTE_START + stream.readline(1 << 22)))
    return None


def _write_note(note: Path, identity: Mapping[str, Any]) -> None:
    with note.open("a+b") as stream:
        stream.seek(0)
        _require_own(note, stream)
        stream.truncate(0)
        stream.write(json.dumps({"tritonup": 1, **identity}).encode() + b"\n")
        stream.flush()
        os.fsync(stream.fileno())  # Before any result, so that no output is ever without it.


def _require_file(path: Path) -> None:
    if path.exists() and not stat.S_ISREG(path.stat().st_mode):
        raise BulkError(f"{path} is not a file. Name a file, or leave out --output.")


def _require_own(note: Path, stream: IO[bytes]) -> None:
    if not _NOTE_START.startswith(stream.read(len(_NOTE_START))):
        raise BulkError(f"tritonup needs the name {note}. Move that file, or change --output.")


def _require_same(
    path: Path, noted: Mapping[str, Any] | None, identity: Mapping[str, Any], any_release: bool
) -> None:
    if noted is None:
        raise BulkError(
            f"{path} already exists, and tritonup will not overwrite it. It cannot be resumed "
            f"without {path.name}.resume. {START_ANEW}"
        )
    noted, now = _comparable(noted), _comparable(identity)
    for key, change in _CHANGES.items():
        before = noted.get(key)
        if before != now[key] and not (key == "release" and any_release):
            if key == "options" and isinstance(before, dict):
                names = (
                    name
                    for name in {**before, **now[key]}
                    if before.get(name) != now[key].get(name)
                )
                change += f" ({', '.join(names)})"
            raise BulkError(f"{path} was started with {change}. {START_ANEW}")


def _comparable(identity: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = json.loads(json.dumps(identity))
    # The command names a column in a list of one, and a program may name it bare.
    with suppress(KeyError, TypeError, AttributeError):
        columns = plain["options"]["columns"]
        columns |= {name: [one] for name, one in columns.items() if isinstance(one, str)}
    return plain
