"""The checks of `tritonup doctor`. None of them rents or changes anything."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from tritonup.errors import TritonupError

State = Literal["ok", "warning", "failed"]


class Doubt(TritonupError):
    """Raised by a check for what may go wrong, but need not."""


@dataclass(frozen=True)
class Result:
    name: str
    state: State
    detail: str


@dataclass
class Checkup:
    """`show` gets each result as it comes, since some checks take seconds."""

    show: Callable[[Result], None]
    results: list[Result] = field(default_factory=list)
    outputs: dict[str, Any] = field(default_factory=dict, repr=False)
    """The stack's, once a check has read them."""

    @property
    def passed(self) -> bool:
        return all(result.state != "failed" for result in self.results)

    def check(self, name: str, judge: Callable[[], str]) -> bool:
        """`judge` says what it found, or raises. Returns whether later checks can build on it."""
        try:
            result = Result(name, "ok", judge())
        except Doubt as doubt:
            result = Result(name, "warning", str(doubt))
        except TritonupError as error:
            result = Result(name, "failed", str(error))
        self.results.append(result)
        self.show(result)
        return result.state != "failed"
