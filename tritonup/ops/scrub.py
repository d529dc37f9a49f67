"""Make a server's text fit to show. Models and their callers decide what is in it."""

import json
import re
from collections.abc import Iterable
from urllib.parse import quote

_SHORTEST_SECRET = 8  # Hiding a value such as `1` would only garble the text.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Controls but the tab, the marks that reorder or break a line, and what cannot be encoded.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line on which a terminal cannot act: colours are dropped, other controls spelt out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


class Scrubber:
    """Hides secrets, also line by line and as Triton, Python and URLs quote them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        pieces = {piece.strip() for secret in secrets for piece in (secret, *secret.splitlines())}
        forms = {
            form
            for piece in pieces
            if len(piece) >= _SHORTEST_SECRET
            for quoted in (piece, repr(piece)[1:-1], quote(piece, safe="", errors="replace"))
            for form in (
                printable(quoted),
                json.dumps(quoted)[1:-1],
                printable(json.dumps(quoted, ensure_ascii=False)[1:-1]),
            )
        }
        self._forms = sorted(filter(None, forms), key=len, reverse=True)

    def lines(self, text: str) -> list[str]:
        """A progress bar's carriage return ends a line too."""
        lines = []
        for line in map(printable, re.split(r"\r*\n|\r+", text.strip("\r\n"))):
            for form in self._forms:
                line = line.replace(form, "[hidden]")
            lines.append(line)
        return lines
