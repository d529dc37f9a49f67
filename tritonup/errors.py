"""Errors meant for the user: each message names the cause and the next step."""

import difflib
from collections.abc import Iterable


class TritonupError(Exception):
    """Shown as its message alone, without a traceback."""


class SettingsError(TritonupError):
    """A stack's configuration is wrong."""


class RepositoryError(TritonupError):
    """A model repository cannot be served as it is."""


class DeployError(TritonupError):
    """A step of a deployment failed."""


class UnsupportedError(TritonupError):
    """The stack's target lacks what was asked of it."""


class InferenceError(TritonupError):
    """The server refused a request, or a value does not fit the model."""


class UnreachableError(InferenceError):
    """The server gave no answer."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean `x`?" for the nearest choice, or nothing when none is near."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), folded, n=1)
    return f" Did you mean `{folded[nearest[0]]}`?" if nearest else ""
