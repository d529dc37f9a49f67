"""All that a front door's keeper can see and do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tritonup.wake.rentals import Rentals
from tritonup.wake.state import Gpu


@dataclass(frozen=True)
class Order:
    """From the owner: `wake`, `sleep`, `sleep-now`, or `prove` with a version."""

    id: str
    verb: str
    version: str = ""


@dataclass(frozen=True)
class News:
    """From the job that rents and deploys.

    `kind` is `step`, `gpu`, or its end: `done`, `failed`, `month-used`, `not-rented`, or
    `rolled-back` for a failed update after which the GPU serves what it did before.
    """

    kind: str
    text: str = ""
    gpu: Gpu | None = None


class World(Protocol):
    def rentals(self) -> Rentals: ...

    def orders(self) -> Sequence[Order]:
        """Oldest first. One stays until it has been answered."""

    def asked(self) -> bool:
        """Whether a request has wanted the GPU since the last call."""

    def busy(self) -> bool:
        """Whether a request is running or held."""

    def answers(self, gpu: Gpu) -> bool: ...

    def open(self, gpu: Gpu) -> None:
        """Send requests to it, the held ones too."""

    def shut(self) -> None:
        """Hold new requests. Those that are running go on."""

    def keep_active(self, gpu: Gpu) -> None:
        """Keep its own guard from calling it idle. Never raises."""

    def collect(self, gpu: Gpu) -> None:
        """Take over its counts of use. Never raises."""

    def start_job(self, version: str, gpu: Gpu | None, *, prove: bool) -> None: ...

    def news(self) -> Sequence[News]: ...

    def end_job(self) -> None: ...

    def tell(self, text: str) -> bool:
        """Log it, and send it to `notifyUrl`. False asks for another try."""
