"""Find in Triton's log why it did not start."""

import json
import re
from collections.abc import Iterable

from tritonup.commands import tail

# A logged error: `E1225 05:03:11.123456 77 model_lifecycle.cc:642] "text"`.
_ERROR = re.compile(r"\bE\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] (.*)")
_ABOUT_A_MODEL = ("failed to load", "Poll failed for model", "Invalid argument: ")
_HARMLESS = ("CudaDriverHelper has not been initialized",)  # Logged wherever there is no GPU.
_MOST_REASONS = 5
_SHORTEST_SECRET = 8


def failure_reason(log: str, *, hide: Iterable[str] = ()) -> str:
    """Triton's own errors, indented and each once; else the end of the log.

    `hide` holds values that may be secret, which a model's error can quote.
    """
    return hidden(_reason(log), hide)


def hidden(text: str, values: Iterable[str]) -> str:
    """`text` without those of the values that are long enough to be secrets."""
    for value in sorted(values, key=len, reverse=True):
        for line in map(str.strip, value.splitlines()):
            if len(line) >= _SHORTEST_SECRET:
                text = text.replace(line, "[hidden]")
    return text


def _reason(log: str) -> str:
    errors = list(dict.fromkeys(_unquote(match[1]) for match in _ERROR.finditer(log)))
    errors = [error for error in errors if not error.startswith(_HARMLESS)]
    # A backend logs its error first, and then the model manager repeats it with the model's name.
    named = [error for error in errors if error.startswith(_ABOUT_A_MODEL)]
    return "\n".join(map(_shortened, (named or errors)[:_MOST_REASONS])) or tail(log)


def _shortened(error: str) -> str:
    # A Python model's error ends with its stack, innermost frame first.
    return tail("\n".join(filter(str.strip, error.splitlines()[:16])))


def _unquote(text: str) -> str:
    try:
        return str(json.loads(text)).strip()
    except ValueError:
        return text.strip()
