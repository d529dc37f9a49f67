"""What an interrupted `up` made in the cloud, and never got to write into the state.

The provider would make each again: a second key or firewall is refused, and a second droplet
finds the quota used up by the first, which bills without a guard.
"""

import json
from collections.abc import Callable
from functools import partial

import psutil
import pulumi

from infra.digitalocean import account
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.guard import droplets
from tritonup.guard.digitalocean import Api


def clear(api: Api, deployment_id: str, *, has_droplets: bool) -> list[str]:
    """Delete the strays, or in a preview name them. Call it before their kinds are declared."""
    recorded = _recorded()
    if deployment_id not in recorded:  # Then nothing can be told from what the state lacks.
        return []
    strays: dict[str, Callable[[], None]] = {}
    for droplet in droplets.find(api, deployment_id) if has_droplets else ():
        if str(droplet.id) not in recorded:
            delete = partial(droplets.delete, api, droplet.id, deployment_id)
            strays[f"droplet {droplet.id}"] = delete
    for kind in account.UNTAGGED:
        if kind.pulumi_type not in recorded.values():
            for item in kind.ids(api, deployment_id):
                strays[f"{kind.noun} {item}"] = partial(kind.delete, api, item)
    for name, remove in strays.items():
        pulumi.log.warn(f"An interrupted `up` left {name} out of the state, so `up` deletes it.")
        if not pulumi.runtime.is_dry_run():
            remove()
    return list(strays)


def _recorded() -> dict[str, str]:
    """The type of each resource in the state, by its id. A program has no call that tells."""
    # The engine's own executable, since another may be too old for the state.
    engines = (one for one in psutil.Process().parents() if one.name() == "pulumi")
    stack, organization = pulumi.get_stack(), pulumi.get_organization()
    if organization != "organization":  # Which is what a self-managed backend says.
        stack = f"{organization}/{pulumi.get_project()}/{stack}"
    try:
        engine = next((one.exe() for one in engines), "pulumi")
        command = [engine, "stack", "export", "--stack", stack, "--non-interactive"]
        state = json.loads(run(command, doing="read the state", timeout=60))
        resources = state["deployment"].get("resources") or ()
        return {one["id"]: one["type"] for one in resources if "id" in one}
    except (DeployError, psutil.Error, ValueError, KeyError):
        pulumi.log.warn(
            "`pulumi stack export` failed, so what an interrupted `up` may have left was not "
            "looked for. If DigitalOcean refuses something as a duplicate, or as over the GPU "
            "limit, run `pulumi destroy` and `pulumi up`."
        )
        return {}
