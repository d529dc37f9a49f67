"""The time as a cloud has it. A deadline must not depend on this computer's clock being right."""

import time
from email.utils import mktime_tz, parsedate_tz

# The header has whole seconds, and takes a moment to arrive.
_TOLERANCE_SECONDS = 5


class CloudClock:
    """This computer's clock, corrected by the `Date` header of the cloud's latest answer."""

    def __init__(self) -> None:
        self._offset = 0.0

    def set(self, date: str | None) -> None:
        if parsed := parsedate_tz(date or ""):
            offset = mktime_tz(parsed) - time.time()
            self._offset = offset if abs(offset) > _TOLERANCE_SECONDS else 0.0

    def now(self) -> float:
        return time.time() + self._offset
