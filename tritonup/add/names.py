"""The name under which a model is served, which is also its folder's."""

import re
import unicodedata

from tritonup.add.draft import AddError

_LONGEST = 100
# Triton passes a model's name to a shell, and clients put it in a URL.
_NAME = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._-]{{0,{_LONGEST - 1}}}")


def name_from(words: str) -> str:
    """The nearest name to a repository's, a folder's or a file's."""
    letters = unicodedata.normalize("NFKD", words).encode("ascii", "ignore").decode()
    return re.sub(r"[^\w.-]+", "-", letters).strip("._-")[:_LONGEST] or "model"


def require_valid(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise AddError(
            f"A model cannot be called {name[:_LONGEST]!r}. A name has up to {_LONGEST} ASCII "
            "letters, digits, dots, dashes and underscores, and starts with a letter or a digit. "
            f"Try `{name_from(name)}`."
        )
    return name
