"""Read the `name=value` lines in which a host's scripts answer."""

from collections import defaultdict


class KeyValues:
    """A name may come many times. Other lines, such as a login script's greeting, are ignored."""

    def __init__(self, text: str) -> None:
        self._values: defaultdict[str, list[str]] = defaultdict(list)
        for line in text.split("\n"):
            name, separator, value = line.partition("=")
            if separator and value.strip():
                self._values[name].append(value.strip())

    def all(self, name: str) -> list[str]:
        """Every value of this name."""
        return self._values[name]

    def first(self, name: str) -> str:
        """The first value of this name, or nothing."""
        return next(iter(self._values[name]), "")
