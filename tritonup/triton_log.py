"""Find in Triton's log why it did not start."""

import json
import re

from tritonup.commands import tail

# A logged error: `E1225 05:03:11.123456 77 model_lifecycle.cc:642] "text"`.
_ERROR = re.compile(r"\bE\d{4} [\d:.]+ +\d+ [\w.-]+:\d+\] (.*)")
_MOST_REASONS = 5


def failure_reason(log: str) -> str:
    """Triton's own errors, indented and each once; else the end of the log."""
    errors = [_unquote(match[1]) for match in _ERROR.finditer(log)]
    # The backend logs a load error first, and the model manager repeats it with the model's name.
    whole = [e for e in errors if not any(e != other and e in other for other in errors)]
    reasons = list(dict.fromkeys(whole))[:_MOST_REASONS]
    named = [reason for reason in reasons if reason.startswith("failed to load")]
    rest = [reason for reason in reasons if reason not in named]
    return tail("\n".join(named + rest), lines=60) if reasons else tail(log)


def _unquote(text: str) -> str:
    try:
        return str(json.loads(text)).strip()
    except ValueError:
        return text.strip()
