"""Change the `models` list in a stack's file, or drop an alias, and no other byte of it."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from tritonup.errors import SettingsError
from tritonup.settings.parse import own_values
from tritonup.settings.stack_file import TextLoader, load_yaml
from tritonup.settings.values import Names, structured

_NAMES: TypeAdapter[tuple[str, ...]] = TypeAdapter(Names)
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# What no YAML reader takes for a number, a date, a truth value or null.
_PLAIN = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z][\w.-]*", re.I | re.ASCII)
_BREAK = re.compile(r"\r\n|\n|\r|\Z")


class NotEditable(SettingsError):
    """The list is a secret, or shares its text with another setting."""


@dataclass(frozen=True)
class ModelsList:
    path: Path
    content: bytes
    """The whole file."""
    settings: dict[str, Any]
    """The project's own, by their keys without a namespace."""
    key: str | None
    """How the file spells `models`, if it has that key."""
    project: str = ""

    @classmethod
    def read(cls, path: Path, project: str) -> "ModelsList":
        config = load_yaml(path).get("config") or {}
        if not isinstance(config, dict):
            raise SettingsError(
                f"{path}: `config` must be followed by indented `key: value` lines."
            )
        config = {str(key): value for key, value in config.items()}
        keys = own_values({key: key for key in config}, project)
        key = str(keys["models"]) if "models" in keys else None
        return cls(path, path.read_bytes(), own_values(config, project), key, project)

    @property
    def names(self) -> tuple[str, ...] | None:
        """No names stand for every model. `None` is a list that cannot be read: a secret."""
        return _names(self.settings.get("models"))

    def adding(self, name: str) -> bytes:
        """The file with `name` at the end of its list."""
        return self._edited((*(self.names or ()), name), name)

    def removing(self, name: str) -> bytes:
        return self._edited(tuple(other for other in self.names or () if other != name), name)

    def aliases_of(self, name: str) -> list[str]:
        aliases = structured(self.settings.get("modelAliases"))
        pairs = aliases.items() if isinstance(aliases, dict) else ()
        return [str(alias) for alias, model in pairs if model == name]

    def without_aliases_of(self, name: str, content: bytes) -> bytes:
        """`content` is this file, perhaps after `removing`. Each alias must have its own line."""
        mark, encoding, text = _decoded(content)
        with suppress(yaml.YAMLError, LookupError, TypeError, AttributeError, RecursionError):
            wanted = yaml.load(text, Loader=TextLoader)
            config = wanted["config"]
            key = str(own_values({key: key for key in config}, self.project)["modelAliases"])
            config[key] = {alias: one for alias, one in config[key].items() if one != name}
            if entry := _entry(text, key):
                gone = [pair for pair in entry[1].value if pair[1].value == name]
                if not config[key]:
                    del config[key]
                    gone.insert(0, (entry[0], entry[0]))
                for first, last in reversed(gone):
                    before = re.sub(r"(\r\n|\n|\r) *\Z", "", text[: first.start_mark.index])
                    text = before + text[_line_end(text, last.end_mark.index) :]
                if yaml.load(text, Loader=TextLoader) == wanted:
                    return mark + text.encode(encoding)
        raise NotEditable(f"tritonup cannot edit `modelAliases` in {self.path}.")

    def _edited(self, wanted: tuple[str, ...], name: str) -> bytes:
        mark, encoding, text = _decoded(self.content)
        if self.names is not None and (entry := _entry(text, self.key)):
            edits = _additions if name in wanted else _removals
            for attempt in (*edits(text, *entry, name), _rewritten(text, entry[1], wanted)):
                if self._differs_only_in_listing(text, attempt, wanted):
                    return mark + attempt.encode(encoding)
        raise NotEditable(f"tritonup cannot edit `models` in {self.path}.")

    def _differs_only_in_listing(self, old: str, new: str, wanted: tuple[str, ...]) -> bool:
        try:
            before, after = (yaml.load(text, Loader=TextLoader) for text in (old, new))
            del before["config"][self.key]
            return _names(after["config"].pop(self.key)) == wanted and before == after
        except (yaml.YAMLError, LookupError, TypeError, AttributeError, RecursionError):
            return False


def _decoded(content: bytes) -> tuple[bytes, str, str]:
    mark = next((mark for mark in _MARKS if content.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")
    return mark, encoding, content.removeprefix(mark).decode(encoding)


def _names(value: object) -> tuple[str, ...] | None:
    try:
        return _NAMES.validate_python(value or ())
    except ValidationError:
        return None


def _entry(text: str, key: str | None) -> tuple[yaml.Node, yaml.Node] | None:
    """The list's key and its value, unless a merge brings them in from elsewhere."""
    top = yaml.compose(text, Loader=TextLoader)
    configs = (value for name, value in (top.value if top else ()) if name.value == "config")
    return next((pair for config in configs for pair in config.value if pair[0].value == key), None)


def _additions(text: str, key: yaml.Node, value: yaml.Node, name: str) -> Iterator[str]:
    start, end = _span(text, value)
    if isinstance(value, yaml.ScalarNode):
        if not value.value:
            return
        written = text[start:end]
        comma = ", " if ", " in written else ","
        for ending, word in (("]'", json.dumps(name)), ("'", name), ('"', name), ("", name)):
            if written.endswith(ending):
                place = end - len(ending)
                yield f"{text[:place]}{comma}{word}{text[place:]}"
    elif value.value:
        start, end = _span(text, value.value[-1])
        if getattr(value, "flow_style", False):
            yield f"{text[:end]}, {as_yaml(name)}{text[end:]}"
        elif dash := re.search(r"(\r\n|\n|\r) *- +\Z", text[key.end_mark.index : start]):
            place = _line_end(text, end)
            yield f"{text[:place]}{dash[0]}{as_yaml(name)}{text[place:]}"


def _removals(text: str, key: yaml.Node, value: yaml.Node, name: str) -> Iterator[str]:
    if isinstance(value, yaml.ScalarNode):
        start, end = _span(text, value)
        word = rf'(?:"{re.escape(name)}"|{re.escape(name)}(?![\w.-]))'
        for pattern in (rf", *{word}", rf"(?<![\w.-]){word} *, *"):
            yield text[:start] + re.sub(pattern, "", text[start:end]) + text[end:]
        return
    flow, whole = getattr(value, "flow_style", False), text
    gone = [item for item in value.value if str(item.value).strip() == name]
    for item in reversed(gone):
        start, end = _span(whole, item)
        before, after = text[:start], text[end:]
        if not flow:
            before = re.sub(r"(\r\n|\n|\r) *- +\Z", "", before)
            after = text[_line_end(text, end) :]
        elif comma := re.match(r" *, *", after):
            after = after[comma.end() :]
        else:
            before = re.sub(r", *\Z", "", before)
        text = before + after
    if not flow and len(gone) == len(value.value):
        colon = text.index(":", key.end_mark.index) + 1
        text = f"{text[:colon]} []{text[colon:]}"
    yield text


def _rewritten(text: str, value: yaml.Node, names: Iterable[str]) -> str:
    start, end = _span(text, value)
    return f"{text[:start]}{' ' * (start == end)}[{', '.join(map(as_yaml, names))}]{text[end:]}"


def _span(text: str, node: yaml.Node) -> tuple[int, int]:
    """Without the line breaks and comments that YAML counts to a block."""
    start, end = node.start_mark.index, node.end_mark.index
    if isinstance(node, yaml.SequenceNode) and not node.flow_style:
        end = max(start, node.value[-1].end_mark.index)
    return start, start + len(text[start:end].rstrip())


def _line_end(text: str, place: int) -> int:
    found = _BREAK.search(text, place)
    return found.start() if found else len(text)


def as_yaml(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else json.dumps(name, ensure_ascii=False)
