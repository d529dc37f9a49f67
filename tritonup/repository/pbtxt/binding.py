"""Fill a message from the fields of its text, and remember the line of each."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf import message_factory

from tritonup.repository.findings import Finding, error, quoted, warning
from tritonup.repository.pbtxt import syntax
from tritonup.repository.pbtxt.syntax import Block, Field, Lost, Scalar, read_fields, unfilled
from tritonup.repository.pbtxt.values import BadValue, convert

Where = tuple[str | int, ...]
"""A path to a field, such as `("input", 0, "dims")` or `("parameters", "KEY")`."""

MOST_FINDINGS = 100


@dataclass
class Document:
    """A message, as much of it as could be read."""

    path: Path
    message: Any
    findings: list[Finding] = field(default_factory=list)
    lines: dict[Where, int] = field(default_factory=dict)
    damaged: set[Where] = field(default_factory=set)

    def line(self, *where: str | int) -> int:
        """The line of the field, or of the nearest block around it."""
        while where and where not in self.lines:
            where = where[:-1]
        return self.lines.get(where, 1)

    def sure(self, *where: str | int) -> bool:
        """Whether the message has all that the text meant to say about this field."""
        return not any(path[: len(where)] == where[: len(path)] for path in self.damaged)


def parse(text: str, message: Any, path: Path) -> Document:
    """Read `text` into the empty `message`. Mistakes become the document's findings."""
    document = Document(path, message)
    binder = _Binder(document)
    try:
        binder.fill(message, read_fields(text, binder.complain), ())
    except Lost as lost:
        line, cause, fix = lost.args
        document.findings.append(error(path, cause, fix, line))
        document.damaged = {()}
    return document


class _Binder:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._errors = self._warnings = 0

    def complain(self, line: int, cause: str, fix: str) -> None:
        self._errors += 1
        if self._errors > MOST_FINDINGS:
            raise Lost(line, f"Reading stops after {MOST_FINDINGS} errors.", "Fix those first.")
        self._document.findings.append(error(self._document.path, cause, fix, line))

    def fill(self, message: Any, fields: Iterable[Field], where: Where) -> None:
        for given in fields:
            known = message.DESCRIPTOR.fields_by_name.get(given.name)
            if known is None:
                self._unknown(message, given, where)
                continue
            here = (*where, given.name)
            self._document.lines.setdefault(here, given.line)
            if given.is_list and not _repeated(known):
                self._damage(
                    here, given.line, f"`{given.name}` takes no list.", "Remove the `[ ]`."
                )
                continue
            if not (given.has_colon or known.message_type or _has_block(given)):
                self.complain(given.line, f"`{given.name}` lacks its colon.", "Add `:` after it.")
            for value in given.values:
                try:
                    _require_unset(message, known)
                    self._set(message, known, value, here)
                except BadValue as bad:
                    self._damage(here, value.line, *bad.args)

    def _set(self, message: Any, known: Any, value: Scalar | Block, here: Where) -> None:
        if isinstance(value, Block):
            if not known.message_type:
                raise BadValue(f"`{known.name}` takes no block.", "Remove the braces.")
            self._set_block(getattr(message, known.name), known, value, here)
        elif known.message_type and value.kind != "template":
            raise BadValue(f"`{known.name}` takes a block.", f"Write `{known.name} {{ … }}`.")
        else:
            converted = convert(value, known)
            if _repeated(known):
                getattr(message, known.name).append(converted)
            else:
                setattr(message, known.name, converted)
            if isinstance(converted, str) and (template := syntax.TEMPLATE.search(converted)):
                self._warn(value.line, *unfilled(template[0]))

    def _set_block(self, holder: Any, known: Any, block: Block, here: Where) -> None:
        if known.message_type.GetOptions().map_entry:
            entry: Any = message_factory.GetMessageClass(known.message_type)()
            before = len(self._document.damaged)
            self.fill(entry, block.fields, (*here, f"line {block.line}"))
            if len(self._document.damaged) > before:
                self._document.damaged.add(here)
            if entry.key in holder:
                cause = f"`{known.name}` has the key `{entry.key}` twice, and only the last counts."
                self._warn(block.line, cause, "Remove one.")
            self._document.lines[(*here, entry.key)] = block.line
            if isinstance(entry.value, str):
                holder[entry.key] = entry.value
            else:
                holder[entry.key].CopyFrom(entry.value)
        elif _repeated(known):
            self._document.lines[(*here, len(holder))] = block.line
            self.fill(holder.add(), block.fields, (*here, len(holder) - 1))
        else:
            holder.SetInParent()
            self.fill(holder, block.fields, here)

    def _unknown(self, message: Any, given: Field, where: Where) -> None:
        names = list(message.DESCRIPTOR.fields_by_name)
        blocks = [part for part in where if isinstance(part, str) and " " not in part]
        cause = (
            f"`{given.name[:60]}` is not a field of {f'`{blocks[-1]}`' if blocks else 'a config'}."
        )
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", given.name[:60]).lower()
        home = _home(self._document.message.DESCRIPTOR, given.name)
        nearest = difflib.get_close_matches(snake, names, n=1, cutoff=0.85 if home else 0.6)
        if nearest:
            self._damage((*where, nearest[0]), given.line, cause, f"Did you mean `{nearest[0]}`?")
        elif home:
            self._damage(home[:1], given.line, cause, f"It belongs {_inside(home[:-1])}.")
        else:
            self.complain(given.line, cause, f"Remove it. The fields are {quoted(names, 30)}.")

    def _damage(self, where: Where, line: int, cause: str, fix: str) -> None:
        self._document.damaged.add(where)
        self.complain(line, cause, fix)

    def _warn(self, line: int, cause: str, fix: str) -> None:
        self._warnings += 1
        if self._warnings == MOST_FINDINGS:
            cause, fix = "It has more warnings from here on, too many to list.", "Fix the others."
        if self._warnings <= MOST_FINDINGS:
            self._document.findings.append(warning(self._document.path, cause, fix, line))


def _repeated(known: Any) -> bool:
    # Newer protobuf drops `label`, and older has no `is_repeated`.
    return bool(known.is_repeated if hasattr(known, "is_repeated") else known.label == 3)


def _has_block(given: Field) -> bool:
    return any(isinstance(value, Block) for value in given.values)


def _require_unset(message: Any, known: Any) -> None:
    if _repeated(known):
        return
    # A scalar that was set to its default leaves no trace, so Triton lets it be set again.
    if message.HasField(known.name) if known.has_presence else getattr(message, known.name):
        own_block = known.containing_type.GetOptions().map_entry
        fix = "Give each key a block of its own." if own_block else "Keep one of them."
        raise BadValue(f"`{known.name}` is set twice.", fix)
    if known.containing_oneof and (rival := message.WhichOneof(known.containing_oneof.name)):
        raise BadValue(f"`{known.name}` and `{rival}` exclude each other.", "Keep one of them.")


def _home(root: Any, name: str) -> tuple[str, ...]:
    """The shortest path to a field of this name, anywhere in the schema."""
    queue: list[tuple[tuple[str, ...], Any]] = [((), root)]
    for path, descriptor in queue:
        if name in descriptor.fields_by_name:
            return (*path, name)
        queue += [((*path, f.name), f.message_type) for f in descriptor.fields if f.message_type]
    return ()


def _inside(blocks: tuple[str, ...]) -> str:
    return (
        f"inside `{' { '.join(blocks)} {{ … {'} ' * len(blocks)}".strip() + "`"
        if blocks
        else ("at the top level, so a `}` may be missing before it")
    )
