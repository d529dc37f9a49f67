"""The text format's grammar, without a schema. After a small slip, reading goes on."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

MOST_DEPTH = 16
Complain = Callable[[int, str, str], None]

TOKEN = re.compile(
    r"""
      (?P<skip>[ \t\n\v\f\r]+|\#[^\n]*)
    | (?P<word>[A-Za-z_][A-Za-z0-9_]*)
    | (?P<number>0[xX][0-9a-fA-F]+|(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?[fF]?)
    | (?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    | (?P<template>\$\{[^}\n]{0,200}\}|\$[A-Za-z_]\w*|\{\{[^{}\n]{1,200}\}\})
    | (?P<comment>//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))
    | (?P<mark>[-:,;=<>{}\[\]])
    | (?P<stray>(?s:.))
    """,
    re.VERBOSE,
)
TEMPLATE = re.compile(r"\$\{[^}]{0,200}\}")
_TOKENS = {"word", "number", "string", "template", "mark"}
_CLOSERS = {"{": "}", "<": ">"}


class Token(NamedTuple):
    kind: str
    text: str
    line: int


@dataclass(frozen=True)
class Scalar:
    """A number or word with its sign, a template, or strings that stand side by side."""

    kind: str
    parts: list[str]
    line: int

    @property
    def text(self) -> str:
        return "".join(self.parts)


@dataclass(frozen=True)
class Block:
    fields: list["Field"]
    line: int


@dataclass(frozen=True)
class Field:
    name: str
    line: int
    values: list[Scalar | Block]
    has_colon: bool
    is_list: bool


class Lost(Exception):
    """The rest of the text cannot be understood. Its arguments are those of `Complain`."""


def read_fields(text: str, complain: Complain) -> Iterator[Field]:
    """The top-level fields, each as soon as it is read. Raises `Lost`."""
    return _Reader(_tokens(text, complain), complain).fields(None, 0)


def _tokens(text: str, complain: Complain) -> Iterator[Token]:
    line = 1
    for match in TOKEN.finditer(text):
        kind, word = str(match.lastgroup), match[0]
        if kind in _TOKENS:  # None of them spans lines.
            yield Token(kind, word, line)
            continue
        if kind == "comment":
            complain(line, f"`{word[:2]}` does not start a comment here.", "Use `#`.")
        elif kind == "stray" and (word.isspace() or unicodedata.category(word) == "Cf"):
            complain(line, f"There is an invisible {_named(word)}.", "Type a plain space instead.")
        elif kind == "stray":
            raise Lost(line, *_stray(word))
        line += word.count("\n")
    yield Token("end", "", line)


def _stray(char: str) -> tuple[str, str]:
    if char in "\"'":
        return "A string is not closed on its line.", f"Add the closing {char}."
    if "\udc80" <= char <= "\udcff":
        return "It is not UTF-8 text.", "Save it as UTF-8."
    if unicodedata.category(char) in ("Pi", "Pf"):
        return f"`{char}` is a typographic quote.", 'Use a straight one: ".'
    if char.isascii() and char.isprintable():
        return f"`{char}` means nothing here.", "Remove it, or put the text in quotes."
    return f"The {_named(char)} means nothing here.", "Type it again in plain ASCII."


def _named(char: str) -> str:
    return f"{unicodedata.name(char, 'character').lower()} (U+{ord(char):04X})"


class _Reader:
    def __init__(self, tokens: Iterator[Token], complain: Complain) -> None:
        self._tokens = tokens
        self._complain = complain
        self._next = next(tokens)

    def fields(self, opener: Token | None, depth: int) -> Iterator[Field]:
        if opener and depth > MOST_DEPTH:
            cause = f"Blocks nest deeper than the limit of {MOST_DEPTH}."
            raise Lost(opener.line, cause, "Close the earlier blocks with `}`.")
        closer = _CLOSERS[opener.text] if opener else ""
        while self._next.text != closer:
            if opener and self._next.text in ("", "]"):
                cause = f"This `{opener.text}` is never closed."
                raise Lost(opener.line, cause, f"Add `{closer}` by line {self._next.line}.")
            if self._next.kind == "template":
                token = self._take()
                self._complain(token.line, *unfilled(token.text))
            else:
                yield self._field(depth)
            if self._next.text in (",", ";"):
                self._take()
        if opener:
            self._take()

    def _field(self, depth: int) -> Field:
        if self._next.kind != "word":
            json = self._next.kind == "string" or (self._next.text == "{" and not depth)
            raise self._unexpected(
                "a field's name",
                "Write `name: value`, with no quotes around the name: this is not JSON."
                if json
                else "Remove it, or check the brackets and quotes before it.",
            )
        name = self._take()
        has_colon = self._next.text in (":", "=")
        if has_colon and self._take().text == "=":
            self._complain(name.line, f"`{name.text}` is followed by `=`.", "Write `:`.")
        is_list = self._next.text == "["
        values = self._list(name, depth) if is_list else [self._value(name, depth)]
        return Field(name.text, name.line, values, has_colon, is_list)

    def _list(self, name: Token, depth: int) -> list[Scalar | Block]:
        self._take()
        values: list[Scalar | Block] = []
        while self._next.text != "]":
            values.append(self._value(name, depth))
            after = self._next
            if after.text == ",":
                self._take()
                if self._next.text == "]":
                    self._complain(after.line, "A list ends with a comma.", "Remove that comma.")
            elif after.text in ("{", "-") or after.kind == "number":
                cause = f"Two items of `{name.text}` have no comma between them."
                self._complain(after.line, cause, "Add the comma.")
            elif after.text != "]":
                fix = f"Close the list that line {name.line} opens, and put each block in braces."
                raise self._unexpected("`,` or `]`", fix)
        self._take()
        return values

    def _value(self, name: Token, depth: int) -> Scalar | Block:
        first = self._next
        if first.text in _CLOSERS:
            return Block(list(self.fields(self._take(), depth + 1)), first.line)
        parts = [self._take().text] if first.text == "-" else []
        kind = self._next.kind
        if kind not in (("number", "word") if parts else ("number", "word", "string", "template")):
            raise self._unexpected(f"a value for `{name.text}`", "Give it one, or remove it.")
        parts.append(self._take().text)
        while kind == self._next.kind == "string":
            parts.append(self._take().text)
        return Scalar(kind, parts, first.line)

    def _take(self) -> Token:
        token, self._next = self._next, next(self._tokens, self._next)
        return token

    def _unexpected(self, wanted: str, fix: str) -> Lost:
        found = f"`{self._next.text[:40]}`" if self._next.text else "the end of the file"
        return Lost(self._next.line, f"Expected {wanted}, and found {found}.", fix)


def unfilled(template: str) -> tuple[str, str]:
    """The cause and the fix for a placeholder."""
    return f"The template `{template}` was never filled in.", "Replace it with its value."
