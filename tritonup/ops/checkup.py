"""The checks of `tritonup doctor`. None of them rents or changes anything."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from tritonup.errors import TritonupError
from tritonup.guard import policy, words
from tritonup.guard.ledger import Ledger

State = Literal["ok", "warning", "failed"]


class Doubt(TritonupError):
    """Raised by a check for what may go wrong, but need not."""


@dataclass(frozen=True)
class Diagnosis:
    name: str
    state: State
    detail: str


@dataclass
class Checkup:
    """`show` gets each result as it comes, since some checks take seconds."""

    show: Callable[[Diagnosis], None]
    results: list[Diagnosis] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict, repr=False)
    """The stack's, once a check has read them."""

    @property
    def passed(self) -> bool:
        return all(result.state != "failed" for result in self.results)

    def check(self, name: str, judge: Callable[[], str]) -> bool:
        """`judge` says what it found, or raises. Returns whether later checks can build on it."""
        try:
            result = Diagnosis(name, "ok", judge())
        except Doubt as doubt:
            result = Diagnosis(name, "warning", str(doubt))
        except TritonupError as error:
            result = Diagnosis(name, "failed", str(error))
        self.results.append(result)
        self.show(result)
        return result.state != "failed"


def limits_line(ledger: Ledger, now: float) -> str:
    """For the ledger that a new deployment would get."""
    ends = policy.decide(ledger, now).ends
    if ends is None and ledger.allowance:
        return f"{words.limits_text(ledger)}: that is enough for a server to run all month"
    if ends is None:
        raise Doubt("Nothing caps the spend. Set `budgetUsd` or `ttl`.")
    return f"{words.limits_text(ledger)}: a new server would last {words.span(ends - now)} at most"
