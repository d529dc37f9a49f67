"""How slow work tells the user what it is doing."""

from collections.abc import Callable

OnProgress = Callable[[str], None]


def silent(message: str) -> None:
    """An `OnProgress` that shows nothing."""
