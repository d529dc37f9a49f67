"""How slow work tells the user what it is doing."""

from collections.abc import Callable

Report = Callable[[str], None]


def silent(message: str) -> None:
    """A `Report` that shows nothing."""
