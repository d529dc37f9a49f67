"""Change the tuned settings in a `config.pbtxt`, and keep every other character as it is."""

import difflib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tritonup.backends.served.engine.settings import BACKEND as ENGINE
from tritonup.repository import pbtxt
from tritonup.repository.config import ModelConfig
from tritonup.repository.pbtxt.syntax import TOKEN
from tritonup.repository.text import read_text
from tritonup.text import decode, marked_encoding
from tritonup.tune import TuneError
from tritonup.tune.knobs import Knobs, turned


@dataclass(frozen=True)
class Edit:
    """A change to one file, which may not exist yet."""

    path: Path
    old: str
    new: str

    @classmethod
    def of(cls, path: Path, served: ModelConfig, knobs: Knobs) -> "Edit":
        """What gives the file these settings. `served` is its config as Triton completed it."""
        old = read_text(path) if path.exists() else ""
        return cls(path, old, with_knobs(old, served, knobs, path))

    def diff(self, name: str) -> str:
        old, new = self.old.splitlines(), self.new.splitlines()
        return "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))

    def write(self) -> None:
        """Replace the file in one step, in its own encoding and with its own line ends."""
        target = self.path.resolve()
        pending = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            raw = target.read_bytes() if target.exists() else b""
            end = re.search(r"\r\n|\r|\n", decode(raw))
            text = self.new.replace("\n", end[0] if end else "\n")
            encoding = marked_encoding(raw) or "utf-8"
            if raw.lstrip(b"\0").startswith(b"\xfe\xff"):  # Python would write little-endian.
                text, encoding = f"\ufeff{text}", f"{encoding}-be"
            pending.write_bytes(text.encode(encoding, "surrogateescape"))
            if target.exists():
                shutil.copymode(target, pending)
            pending.replace(target)
        except OSError as error:
            pending.unlink(missing_ok=True)
            raise TuneError(
                f"Cannot write {self.path}: {error.strerror}. Make the change above by hand."
            ) from None


def with_knobs(text: str, served: ModelConfig, knobs: Knobs, path: Path) -> str:
    """The text of a config, with these settings."""

    def read() -> ModelConfig:
        document = pbtxt.parse(text, type(served)(), path)
        if document.damaged:
            raise TuneError(f"{path} has a mistake. `tritonup check` shows it.")
        config = document.message
        # What Triton adds to a config that leaves it out.
        config.max_batch_size = config.max_batch_size or served.max_batch_size
        return config

    old = read()
    new = turned(old, knobs)
    if old.backend == ENGINE:  # A release would fill in what its config leaves out.
        if not new.instance_group:
            new.instance_group.add(count=knobs.instances)
        if new.HasField("dynamic_batching") and not new.dynamic_batching.preferred_batch_size:
            new.dynamic_batching.preferred_batch_size.append(knobs.batch_size)
    if new.max_batch_size != old.max_batch_size:
        text = _assign(text, None, "max_batch_size", str(new.max_batch_size))
    if new.HasField("dynamic_batching") and not old.HasField("dynamic_batching"):
        text = _append(text, "dynamic_batching { }")
    was, batching = old.dynamic_batching, new.dynamic_batching
    if batching.preferred_batch_size != was.preferred_batch_size:
        sizes = f"[ {knobs.batch_size} ]"
        text = _assign(text, "dynamic_batching", "preferred_batch_size", sizes)
    if batching.max_queue_delay_microseconds != was.max_queue_delay_microseconds:
        delay = str(knobs.delay_us)
        text = _assign(text, "dynamic_batching", "max_queue_delay_microseconds", delay)
    if new.instance_group != old.instance_group:
        if not _block(_blanked(text), "instance_group"):
            text = _append(text, "instance_group [ { } ]")
        text = _assign(text, "instance_group", "count", str(knobs.instances))
    if read() != new or Knobs.of(new) != knobs:
        raise TuneError(f"Cannot edit {path}. Give it these settings by hand: {knobs}.")
    return text


def _assign(text: str, block: str | None, name: str, value: str) -> str:
    """Set a field of a top-level block, or of the file."""
    blank = _blanked(text)
    start, end = (block and _block(blank, block)) or (0, len(text))
    found = _fields(blank, name, start, end)
    for number, at in reversed(list(enumerate(found))):
        old = re.compile(rf"{name}\s*:\s*(\[[^\]]*\]|\w+)(\s*[,;])?").match(blank, at)
        if old and number:  # A repeated field, given more than once.
            text = text[:at] + text[old.end() :]
        elif old:
            text = text[: old.start(1)] + value + text[old.end(1) :]
    if found:
        return text
    if not block:
        return _append(text, f"{name}: {value}")
    if "\n" not in text[start:end]:
        head = text[:end].rstrip(" \t")
        comma = "," if re.search(r"[^\s,;]\s*$", blank[start:end]) else ""
        return f"{head}{comma} {name}: {value} {text[end:]}"
    indent = re.search(r"\n([ \t]+)\S", text[start:end])
    # After the line of the last field, unless the closing bracket shares it.
    line = text.rfind("\n", start, end)
    at = line if not text[line:end].strip() else end
    return f"{text[:at]}\n{indent[1] if indent else '  '}{name}: {value}{text[at:]}"


def _append(text: str, line: str) -> str:
    return f"{text}\n{line}\n" if text and not text.endswith("\n") else f"{text}{line}\n"


def _blanked(text: str) -> str:
    """Comments as spaces and strings as question marks, so that what is left is all structure."""

    def blank(token: re.Match[str]) -> str:
        fill = "?" if token.lastgroup == "string" else " " if token[0][0] == "#" else None
        return fill * len(token[0]) if fill else token[0]

    return TOKEN.sub(blank, text)


def _fields(blank: str, name: str, start: int, end: int) -> list[int]:
    """Where that name stands in a span, outside its inner brackets."""
    found, depth = [], 0
    for token in TOKEN.finditer(blank, start, end):
        depth += (token[0] in "{<[") - (token[0] in "}>]")
        if token[0] == name and not depth:
            found.append(token.start())
    return found


def _block(blank: str, name: str) -> tuple[int, int] | None:
    """The span inside the first block of a top-level field."""
    for at in _fields(blank, name, 0, len(blank)):
        if opener := re.compile(rf"{name}[\s:\[]*[{{<]").match(blank, at):
            depth = 1
            for token in TOKEN.finditer(blank, opener.end()):
                depth += (token[0] in "{<[") - (token[0] in "}>]")
                if not depth:
                    return opener.end(), token.start()
    return None
