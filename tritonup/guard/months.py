"""Calendar months in UTC. A month is a number, counted from January 1970."""

import calendar
import time


def of(when: float) -> int:
    moment = time.gmtime(when)
    return (moment.tm_year - 1970) * 12 + moment.tm_mon - 1


def start(month: int) -> int:
    years, rest = divmod(month, 12)
    return calendar.timegm((1970 + years, rest + 1, 1, 0, 0, 0))


def name(month: int) -> str:
    """Such as "March 2027"."""
    return time.strftime("%B %Y", time.gmtime(start(month)))
