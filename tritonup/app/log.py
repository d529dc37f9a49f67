"""Find in an app's log why it did not start."""

import re

from tritonup.commands import tail
from tritonup.remedies import remedy
from tritonup.tracebacks import end_with_causes, exceptions

# Triton's notes, warnings and tables, which bury the script's own words.
_CHATTER = re.compile(
    r"[IW]\d{4} [\d:.]+ +\d+ |\+-+\+|\| .*\|$|Signal \(\d+\) received|\s*$"
    r"|.*(CudaDriverHelper has not been|Unable to allocate pinned|model_config_content_name_)"
    r"|Error: Failed to initialize NVML"
    r"|\S* ?\S* ?-? ?DEBUG\b"
)
_MOST_LINES = 30


def app_failure(log: str) -> str:
    """The last that the script said, indented. The launcher has hidden the secrets in it."""
    lines = [line for line in log.splitlines() if not _CHATTER.match(line)]
    shown = "\n".join(f"  {line}" for line in end_with_causes(lines, _MOST_LINES))
    # Of the last exception only: the script may have caught an earlier one.
    fix = remedy("".join(exceptions(lines)[-1:]))
    return f"{shown}\n{fix}".rstrip() or tail(log) or "  It printed nothing."


def too_slow(seconds: float) -> str:
    """What to say before `app_failure` when time is up."""
    return f"The app was not ready in {seconds:.0f} s. If it needs longer, raise `loadTimeout`."
