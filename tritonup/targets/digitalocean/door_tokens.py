"""Probe the scopes that a front door needs.

The API checks a call's scope before its content. So calls that it must refuse tell the scopes, and
change nothing.
"""

from tritonup.guard.errors import GuardError
from tritonup.targets.digitalocean.api import (
    BadTokenError,
    DigitalOceanApi,
    DigitalOceanError,
    ScopeError,
)

_PROBES = {
    "droplet:create": ("POST", "/v2/droplets"),
    "droplet:read": ("GET", "/v2/droplets/0"),
    "droplet:delete": ("DELETE", "/v2/droplets/0"),
    "tag:create": ("POST", "/v2/tags"),
    "tag:read": ("GET", "/v2/tags?per_page=1"),
    "tag:delete": ("DELETE", "/v2/tags/tritonup:no-such-tag"),
    "ssh_key:read": ("GET", "/v2/account/keys/0"),
    "billing:read": ("GET", "/v2/customers/my/balance"),
    "block_storage:read": ("GET", "/v2/volumes?per_page=1"),
    "block_storage:create": ("POST", "/v2/volumes"),
    "block_storage:delete": ("DELETE", "/v2/volumes/00000000-0000-4000-8000-000000000000"),
}
WAKE_SCOPES = tuple(_PROBES)[:7]


def check_wake_token(api: DigitalOceanApi, *, cache: bool, bill: bool) -> None:
    """`cache` is for a volume, and `bill` for `monthlyLimitUsd`."""
    needed = [*WAKE_SCOPES, *["block_storage:read"] * cache, *["billing:read"] * bill]
    again = "and run `pulumi config set --secret wakeToken`."
    try:
        lacking = _lacking(api, needed)
    except BadTokenError:
        raise GuardError(
            "DigitalOcean does not accept `wakeToken`: it is mistyped, expired or revoked. "
            f"Make a new token, {again}"
        ) from None
    if lacking:
        raise GuardError(
            f"`wakeToken` lacks {', '.join(lacking)}, so the front door could not do its work. "
            f"Make a token with the scopes {', '.join(needed)}, {again}"
        )


def check_may_make_volumes(api: DigitalOceanApi) -> None:
    if lacking := _lacking(api, [scope for scope in _PROBES if scope.startswith("block_storage")]):
        raise GuardError(
            f"The DigitalOcean token lacks {', '.join(lacking)}, which `wakeCacheGb` needs. Make "
            "one that has those scopes too."
        )


def _lacking(api: DigitalOceanApi, scopes: list[str]) -> list[str]:
    lacking = []
    for scope in scopes:
        method, path = _PROBES[scope]
        try:
            api.call(method, path, {} if method == "POST" else None)
        except ScopeError:
            lacking.append(scope)
        except DigitalOceanError as error:
            if error.status not in (400, 404, 422):
                raise
    return lacking
