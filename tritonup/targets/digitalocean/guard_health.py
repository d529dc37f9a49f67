"""Check the guard of a running droplet, so that no command promises a teardown in vain."""

import json
import time
from dataclasses import replace
from typing import Any

from tritonup.errors import TritonupError
from tritonup.guard.errors import ForeignError
from tritonup.guard.health import NONE, NOT_CHECKED, NOT_WORKING, GuardHealth
from tritonup.ops.running import Running
from tritonup.stack.guarded import GuardedStack
from tritonup.stack.secrets import server_inputs
from tritonup.targets.digitalocean import TARGET, droplets
from tritonup.targets.digitalocean.api import (
    BadTokenError,
    DigitalOceanApi,
    DigitalOceanError,
    ScopeError,
)

_PATIENCE_SECONDS = 5
_NEW_TOKEN = "Make a new one, then run `pulumi config set --secret guardToken` and `pulumi up`."


def check_guard(stack: GuardedStack, droplet_id: int) -> GuardHealth:
    """With the token that the droplet has, which need not be the one in the stack's file."""
    try:
        inputs = server_inputs(stack.stack)
    except TritonupError:
        return GuardHealth(NOT_CHECKED, "The secrets in the stack's state cannot be decrypted.")
    armings = (one for one in inputs if "guardToken" in one)
    arming = next((one for one in armings if str(one.get("dropletId")) == str(droplet_id)), None)
    arming = arming or _by_a_door(inputs)
    if arming is None:
        return GuardHealth(
            NOT_WORKING, "It is not installed yet. Run `pulumi up`, unless one is running now."
        )
    if not arming["guardToken"]:
        return GuardHealth(NONE)
    api = DigitalOceanApi(arming["guardToken"], arming.get("apiUrl"), patience=_PATIENCE_SECONDS)
    fault = _token_fault(api, droplet_id, arming["deploymentId"])
    if fault:
        health = GuardHealth(NOT_WORKING, fault)
    else:
        outputs = stack.plain_outputs if arming["access"] else stack.stack.outputs()
        running = Running(stack.stack, TARGET.name, outputs)
        health = running.watchdog_health(api.now, arming["access"])
    return replace(health, clock_offset=api.now() - time.time())


def _by_a_door(inputs: list[dict[str, Any]]) -> dict[str, Any] | None:
    """A front door arms its droplets itself, and knows their logins."""
    for terms in (json.loads(one["terms"]) for one in inputs if one.get("terms")):
        armed = {"guardToken": terms["guard_token"], "apiUrl": terms["api_url"], "access": None}
        return armed | {"deploymentId": terms["identity"]["deployment_id"]}
    return None


def _token_fault(api: DigitalOceanApi, droplet_id: int, deployment_id: str) -> str | None:
    """The guard's own call. A revoked token shows here minutes before the heartbeat is stale."""
    try:
        if droplets.read(api, droplet_id, deployment_id) is None:
            return (
                f"Its token does not see droplet {droplet_id}. `tritonup cost` says if it is gone."
            )
    except BadTokenError:
        return f"Its token, `guardToken`, has expired or was revoked. {_NEW_TOKEN}"
    except ScopeError:
        return f"Its token, `guardToken`, lacks the scope droplet:read. {_NEW_TOKEN}"
    except ForeignError:
        return (
            "It does not see the droplet's tags. If they were removed, `pulumi up` puts them back. "
            f"Otherwise `guardToken` lacks the scope tag:read. {_NEW_TOKEN}"
        )
    except DigitalOceanError:
        pass  # The droplet may well reach the API. Its heartbeat tells.
    return None
