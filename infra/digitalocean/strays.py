"""What an interrupted `up` made in the cloud, and never got to write into the state.

`up` would make each again: a second key or firewall is refused, and a second droplet finds the
quota used up by the first, which bills without a guard.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import pulumi

from infra.state import read_state
from tritonup.guard.ledger import Ledger, new_id
from tritonup.targets.digitalocean import droplets, renting, untagged
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError

_GUARD = "pulumi-python:dynamic/tritonup:DropletGuard"
_FIREWALL_FIELDS = ("inbound_rules", "outbound_rules", "droplet_ids", "tags")


class Recorded:
    """What the stack's state holds. It is empty where the state cannot be read."""

    def __init__(self, resources: list[dict[str, Any]]) -> None:
        self._resources = [one for one in resources if "id" in one]
        # A `GpuDroplet` has the deployment's id, and lists those of its droplets.
        listed = ((one.get("outputs") or {}).get("dropletIds") for one in self._resources)
        self.ids = {one["id"] for one in self._resources} | {
            one for ids in listed if isinstance(ids, list) for one in ids if isinstance(one, str)
        }

    def has_guarded(self, droplet_id: int) -> bool:
        """Whether an `up` got as far as arming this droplet's guard."""
        return str(droplet_id) in self.of_type(_GUARD)

    def of_type(self, pulumi_type: str) -> list[str]:
        return [one["id"] for one in self._resources if one["type"] == pulumi_type]

    @classmethod
    def read(cls) -> "Recorded":
        if (state := read_state()) is None:
            pulumi.log.warn(
                "`pulumi stack export` failed, so tritonup could not look for what an interrupted "
                "`up` may have left. If DigitalOcean refuses something as a duplicate, run "
                "`pulumi destroy` and `pulumi up`."
            )
        return cls(state.resources if state else [])


def clear(
    api: DigitalOceanApi,
    deployment_id: str,
    *,
    has_droplets: bool,
    recorded: Recorded | None = None,
    ledger: Ledger | None = None,
) -> list[str]:
    """Delete the strays, or in a preview name them. Call it before their kinds are declared.

    With `ledger`, the spend of a stray droplet counts even if no other can be rented.
    """
    recorded = recorded or Recorded.read()
    if deployment_id not in recorded.ids:  # Then nothing can be told from what the state lacks.
        return []
    strays: dict[str, Callable[[], object]] = {}
    for droplet in droplets.find(api, deployment_id) if has_droplets else ():
        if str(droplet.id) not in recorded.ids:
            strays[f"droplet {droplet.id}"] = (
                partial(renting.retire, api, droplet, ledger)
                if ledger
                else partial(droplets.delete, api, droplet.id, deployment_id)
            )
    if not recorded.of_type(untagged.SSH_KEY.pulumi_type):  # Listing keys has a low rate limit.
        for item in untagged.SSH_KEY.ids(api, deployment_id):
            strays[f"SSH key {item}"] = partial(untagged.SSH_KEY.delete, api, item)
    exposes = has_droplets and not recorded.of_type(untagged.FIREWALL.pulumi_type)
    for item in untagged.FIREWALL.ids(api, deployment_id):
        if item not in recorded.ids:
            set_aside = partial(_set_aside, api, item, deployment_id)
            delete = partial(untagged.FIREWALL.delete, api, item)
            strays[f"firewall {item}"] = set_aside if exposes else delete
    for name, remove in strays.items():
        pulumi.log.warn(f"An interrupted run left {name} out of the state, so `up` deletes it.")
        if not pulumi.runtime.is_dry_run():
            remove()
    return list(strays)


def delete_other_firewalls(api: DigitalOceanApi, deployment_id: str, keep: str) -> None:
    """Delete what `clear` only set aside, now that the firewall `keep` covers the droplet."""
    with suppress(DigitalOceanError):  # The next `up` or `destroy` finds it again.
        for item in untagged.FIREWALL.ids(api, deployment_id):
            if item != keep:
                untagged.FIREWALL.delete(api, item)


def _set_aside(api: DigitalOceanApi, firewall_id: str, deployment_id: str) -> None:
    """Free a firewall's name for its successor, without a moment in which the droplet has none."""
    path = f"{untagged.FIREWALL.path}/{firewall_id}"
    found = api.call("GET", path)["firewall"]
    name = f"{untagged.resource_name(deployment_id)}-former-{new_id()}"
    api.call("PUT", path, {"name": name, **{key: found.get(key) for key in _FIREWALL_FIELDS}})
