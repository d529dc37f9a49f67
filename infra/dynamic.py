"""What the dynamic resources share.

Pulumi pickles a provider into the state by its import path. So a provider class holds no data,
never moves or changes its name, and leaves the logic to the layers below.
"""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from pulumi import dynamic

from tritonup.errors import TritonupError

Props = dict[str, Any]
_P = ParamSpec("_P")
_R = TypeVar("_R")


class Provider(dynamic.ResourceProvider):
    """A stateless provider. Numbers reach it as floats."""

    serialize_as_secret_always = False


def report(message: str) -> None:
    """Show progress: the engine relays a provider's standard error as it comes."""
    print(message, file=sys.stderr, flush=True)


def plain_errors(method: Callable[_P, _R]) -> Callable[_P, _R]:
    """Have Pulumi show a `TritonupError` from a provider's method without its traceback."""

    @functools.wraps(method)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        try:
            return method(*args, **kwargs)
        except TritonupError as error:
            # The SDK reports `traceback.format_exc()`, and this is the only way to shorten that.
            sys.tracebacklimit = 0
            raise error from None

    return wrapper


def changed(olds: Mapping[str, Any], news: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """The `keys` whose values differ. Pulumi drops empty values, so they count as absent."""
    return [key for key in keys if (olds.get(key) or None) != (news.get(key) or None)]
