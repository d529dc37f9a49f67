"""Make a server's text fit to show. Models and their callers decide what is in it."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

_SHORTEST_SECRET = 8  # Hiding a value such as `1` would only garble the text.
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Controls but the tab, the marks that reorder or break a line, and what cannot be encoded.
_UNSAFE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A password in a URL, or a token in place of the user's name. Some programs print stars there.
_IN_URL = re.compile(r'://(?:[^/\s":@]*:(?!\*+@)([^/\s"?]+)|([^/\s"?:@]{16,}))@')
_BACKSLASH = r"(?:\\|%5[Cc])"
_ESCAPE = rf"{_BACKSLASH}{{1,8}}"  # Each round of quoting doubles them.
_LETTERS = {"\b": "b", "\t": "t", "\n": "n", "\f": "f", "\r": "r"}
# Where a message was cut short, perhaps within an escape. None is cut later than this.
_CUT = r"(?=(?:[\\%][\\%\w]{0,15})?['\"]?(?:…|\.\.\.))"
_LATEST_CUT = 320


def printable(text: str) -> str:
    """One line on which a terminal cannot act: colours are dropped, other controls spelt out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], _COLOUR.sub("", text))


class Scrubber:
    """Hides secrets, also by line, cut short, and as JSON, Python, URLs and shells quote them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        pieces = {piece.strip() for secret in secrets for piece in _pieces(secret)}
        self._patterns = [_pattern(piece) for piece in pieces if len(piece) >= _SHORTEST_SECRET]

    def hide(self, text: str) -> str:
        """The text with nothing else changed."""
        spans = [found.span() for pattern in self._patterns for found in pattern.finditer(text)]
        spans += [found.span(found.lastindex or 0) for found in _IN_URL.finditer(text)]
        shown, done = [], 0
        for start, end in sorted(spans):  # All at once, since secrets may overlap.
            if start >= done:
                shown += [text[done:start], "[hidden]"]
            done = max(done, end)
        return "".join([*shown, text[done:]])

    def lines(self, text: str) -> list[str]:
        """Each is also `printable`. A progress bar's carriage return ends a line too."""
        return [self.hide(printable(line)) for line in re.split(r"\r*\n|\r+", text.strip("\r\n"))]


def _pieces(secret: str) -> Iterator[str]:
    """The parts of a value that may be printed without the rest."""
    for piece in (secret, *secret.splitlines()):
        yield from (piece, _COLOUR.sub("", piece))
    for found in _IN_URL.finditer(secret):
        yield unquote(found[1] or found[2])


@functools.lru_cache(maxsize=1024)
def _pattern(piece: str) -> re.Pattern[str]:
    """Character by character, because each quoting has its own idea of which to escape."""
    parts, read = [], 0
    for character, run in itertools.groupby(piece):
        count = len(list(run))
        if character == "\\":  # As one, or a row of them could be split in countless ways.
            spelt = [f"{_BACKSLASH}{{{count},{8 * count}}}"]
        else:
            spelt = [_spellings(character)] * count
        for part in spelt:
            parts.append(f"(?:{part}|{_CUT})" if _SHORTEST_SECRET <= read < _LATEST_CUT else part)
            read += count // len(spelt)
    return re.compile("".join(parts))


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    raw = character.encode(errors="surrogateescape" if 0xDC80 <= code <= 0xDCFF else "replace")
    halves = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    in_url = "".join(f"%(?:25)?(?i:{byte:02x})" for byte in raw)
    forms = [
        in_url,
        re.escape(character),
        "".join(f"{_ESCAPE}u(?i:{half})" for half in halves),
        # A model's Python may take its variables for ASCII, and then shows a byte as `\udcc3`.
        "".join(f"{_ESCAPE}(?:x|udc)(?i:{byte:02x})" for byte in raw),
        f"{_ESCAPE}(?:x{code:02x}|U{code:08x})",
    ]
    if character in "\"'/":
        forms.append(f"{_ESCAPE}(?:{character}|{in_url})")
    if character == "'":
        forms.insert(0, r"""'(?:\\*"'\\*"|\\+')'""")  # Within a shell's single quotes.
    if character in _LETTERS:
        forms.append(_ESCAPE + _LETTERS[character])
    if character == " ":
        forms.append(r"\+")
    return f"(?:{'|'.join(forms)})"
