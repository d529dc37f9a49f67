"""Print what a model or a server wrote."""

import re
import sys

# Control characters but for tab and line feed. A terminal would obey them.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def harmless(text: str) -> str:
    return _CONTROL.sub("", text)


def write(text: str) -> None:
    """To standard output at once: exactly, and as UTF-8, unless that is a terminal."""
    if sys.stdout.isatty():
        content = harmless(text).encode(sys.stdout.encoding, "backslashreplace")
    else:
        content = text.encode(errors="backslashreplace")
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def say(line: str) -> None:
    """A line for the user, which may quote a model's files."""
    write(f"{harmless(line)}\n")
