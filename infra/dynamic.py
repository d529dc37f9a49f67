"""What the dynamic resources share.

Pulumi pickles a provider into the state by its import path. So a provider class holds no data,
never moves or changes its name, and leaves the logic to the layers below.
"""

import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ParamSpec, TypeVar

from pulumi import dynamic

from tritonup.errors import DeployError, TritonupError
from tritonup.garbage import collect_rarely
from tritonup.redaction import redact, remember, secrets_in
from tritonup.rollout.changes import UpdatePlan, from_rows, plan_update

Props = dict[str, Any]
_P = ParamSpec("_P")
_R = TypeVar("_R")


class Provider(dynamic.ResourceProvider):
    """A stateless provider. Numbers reach it as floats."""

    serialize_as_secret_always = False

    def configure(self, req: dynamic.ConfigureRequest) -> None:
        """Pulumi calls it in the providers' own process, which mostly imports and soon ends."""
        collect_rarely()


def report(message: str) -> None:
    """Show progress: the engine relays a provider's standard error as it comes."""
    print(redact(message), file=sys.stderr, flush=True)


def plain_errors(method: Callable[_P, _R]) -> Callable[_P, _R]:
    """Have Pulumi show a `TritonupError` from a provider's method without its traceback.

    The secrets among the method's inputs are hidden in any error, and in all later progress.
    """

    @functools.wraps(method)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        for props in (*args, *kwargs.values()):
            if isinstance(props, Mapping):
                remember(secrets_in(props))
        try:
            return method(*args, **kwargs)
        except Exception as error:
            expected = isinstance(error, TritonupError)
            text = str(error) if expected else traceback.format_exc()
            shown = redact(text)
            if shown == text and not expected:
                raise
            # The SDK reports `traceback.format_exc()`, and this is the only way to shorten that.
            sys.tracebacklimit = 0
            raise (error if shown == text else DeployError(shown)) from None

    return wrapper


class InPlaceProvider(Provider):
    """Runs `apply` to create, and again whenever one of the inputs in `updates_on` changes."""

    id_input: str
    """The input that becomes the resource's id."""
    updates_on: tuple[str, ...] = ()

    def apply(self, props: Props) -> Props:
        """Do the work, and return the outputs."""
        return props

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        return dynamic.CreateResult(props[self.id_input], self.apply(props))

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=bool(changed(_olds, _news, self.updates_on)))

    @plain_errors
    def update(self, _id: str, _olds: Props, _news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(self.apply(_news))


def changed(olds: Mapping[str, Any], news: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """The `keys` whose values differ. Pulumi drops empty values, so they count as absent."""
    return [key for key in keys if (olds.get(key) or None) != (news.get(key) or None)]


def obstacles(olds: Props, news: Props) -> dict[str, str]:
    """The models of either release that cannot be loaded beside their old selves."""
    return {name: why for props in (olds, news) for name, why in props.get("obstacles") or ()}


def planned(olds: Props, news: Props, altered: Iterable[str], fault: str) -> UpdatePlan:
    """The update of a server's resource."""
    old, new = from_rows(olds.get("manifest")), from_rows(news.get("manifest"))
    return plan_update(old, new, altered=altered, fault=fault, obstacles=obstacles(olds, news))
