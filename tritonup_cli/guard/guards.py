"""Check the guard of a running server, so that no command promises a teardown in vain."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tritonup.errors import TritonupError, UnreachableError
from tritonup.guard import droplets, lambda_health, policy
from tritonup.guard.digitalocean import Api, ApiError, BadTokenError, ScopeError
from tritonup.guard.errors import ForeignError
from tritonup.guard.health import NONE, NOT_CHECKED, NOT_WORKING, WORKING, GuardHealth
from tritonup.guard.servers import DropletServer, EndpointServer, Server
from tritonup.ops import heartbeat
from tritonup.ops import server as gateway
from tritonup.ops.heartbeat import Heartbeat
from tritonup_cli.guard.region import Region
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.ops.secrets import server_inputs

_PATIENCE_SECONDS = 5
_NEW_TOKEN = "Make a new one, then run `pulumi config set --secret guardToken` and `pulumi up`."


def check(server: Server, stack: GuardedStack | None) -> GuardHealth:
    """Never raises. A droplet's guard is reached with what the state of its `stack` holds."""
    if isinstance(server, EndpointServer) and isinstance(server.aws, Region):
        name, now = server.endpoint.name, server.now()
        return lambda_health.check(server.aws.client, name, started=server.started, now=now)
    if isinstance(server, DropletServer):
        if server.is_off:
            return GuardHealth(
                NOT_WORKING,
                "The droplet is off. It still bills, and cannot delete itself: power it on, "
                "schedule `tritonup reap`, or run `pulumi destroy`.",
            )
        if stack and stack.holds(server.identity):
            return check_droplet(stack, server.droplet.id)
    return GuardHealth(NOT_CHECKED, "That takes the state of its stack.")


def check_droplet(stack: GuardedStack, droplet_id: int) -> GuardHealth:
    """With the token that the droplet has, which need not be the one in the stack's file."""
    try:
        inputs = server_inputs(stack.stack)
    except TritonupError:
        return GuardHealth(NOT_CHECKED, "The secrets in the stack's state cannot be decrypted.")
    armings = (one for one in inputs if "guardToken" in one)
    arming = next((one for one in armings if str(one.get("dropletId")) == str(droplet_id)), None)
    if arming is None:
        return GuardHealth(
            NOT_WORKING, "No `pulumi up` has finished arming it. Run one, unless one is under way."
        )
    if not arming["guardToken"]:
        return GuardHealth(NONE)
    api = Api(arming["guardToken"], arming.get("apiUrl"), patience=_PATIENCE_SECONDS)
    fault = _token_fault(api, droplet_id, arming["deploymentId"])
    health = GuardHealth(NOT_WORKING, fault) if fault else _on_the_host(stack, arming, api)
    return replace(health, clock_offset=api.now() - time.time())


def _token_fault(api: Api, droplet_id: int, deployment_id: str) -> str | None:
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
            "It does not see the droplet's tags. Either they were removed, which `pulumi up` "
            f"mends, or `guardToken` lacks the scope tag:read. {_NEW_TOKEN}"
        )
    except ApiError:
        pass  # The droplet may well reach the API. Its heartbeat tells.
    return None


def _on_the_host(stack: GuardedStack, arming: Mapping[str, Any], api: Api) -> GuardHealth:
    # Fabric is slow to import.
    from provisioning.connection import Access
    from provisioning.watchdog import pulse

    try:
        try:
            taken = pulse.take(Access.from_props(arming["access"]))
        except TritonupError:
            text = _through_the_gateway(stack, arming["dropletId"])
        else:
            if not taken.armed:
                stopped = "Its timer was stopped or removed. `pulumi up` arms it again."
                return GuardHealth(NOT_WORKING, stopped)
            text = taken.metrics
        beat = Heartbeat.parse(text)
    except TritonupError:
        return GuardHealth(NOT_CHECKED, "The droplet answers neither by SSH nor at its gateway.")
    if beat is None:
        return GuardHealth(
            NOT_WORKING,
            "It has not read its limits since the droplet booted. "
            "`tritonup logs --source guard` says why.",
        )
    if silence := beat.silence(api.now()):
        return GuardHealth(NOT_WORKING, silence)
    idle = beat.cause == policy.IDLE and beat.ends is not None
    return GuardHealth(WORKING, idle_ends=int(beat.ends or 0) if idle else None)


def _through_the_gateway(stack: GuardedStack, droplet_id: object) -> str:
    outputs = stack.stack.outputs()
    if str(outputs.get("dropletId")) == str(droplet_id):
        with gateway.reading(gateway.Server.from_outputs(outputs)) as reader:
            answer = reader.get(heartbeat.url(reader))
        if answer.status_code in (200, 404):  # The second says that the guard has written nothing.
            return answer.text if answer.ok else ""
    raise UnreachableError("The gateway does not give the guard's metrics.")
