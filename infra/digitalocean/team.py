"""Make sure that a token is of the deployment's own team.

To another team's token DigitalOcean answers "not found", which would read as "already deleted".
"""

import os
from contextlib import suppress

from tritonup.guard.errors import GuardError
from tritonup.targets.digitalocean import droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi, ScopeError
from tritonup.targets.digitalocean.droplet_tags import deployment_tag
from tritonup.targets.digitalocean.untagged import UNTAGGED

DELETED_BY_HAND = "TRITONUP_DELETED_BY_HAND"


class WrongTeamError(GuardError):
    """The token sees nothing of the deployment."""


def sees_tag(api: DigitalOceanApi, deployment_id: str) -> bool:
    return api.has_tag(deployment_tag(deployment_id))


def require_team(api: DigitalOceanApi, deployment_id: str) -> None:
    """Raise `WrongTeamError` unless the token sees the tag, firewall, key or a droplet."""
    with suppress(ScopeError):
        if sees_tag(api, deployment_id):
            return
    if any(kind.ids(api, deployment_id) for kind in UNTAGGED) or droplets.live(api, deployment_id):
        return
    if os.environ.get(DELETED_BY_HAND, "").strip() != deployment_id:
        raise WrongTeamError(
            f"This DigitalOcean token sees no tag, firewall or SSH key of the deployment "
            f"{deployment_id}, so it is probably of another team, and the droplet may still be "
            "billing in its own. Nothing was created or deleted. Use a token of the team in which "
            "the deployment was made.\nIf this is that team, and you have deleted the droplet and "
            f"all the rest by hand, run the command again with {DELETED_BY_HAND}={deployment_id} "
            "in front of it."
        )


def require_guard_in_team(api: DigitalOceanApi, guard: DigitalOceanApi, deployment_id: str) -> None:
    """Refuse a guard's token that does not see what the user's own token sees."""
    if not sees_tag(guard, deployment_id) and sees_tag(api, deployment_id):
        raise GuardError(
            "`guardToken` is of another DigitalOcean team than DIGITALOCEAN_TOKEN, so the droplet "
            "could not delete itself. Make one in the same team, and run "
            "`pulumi config set --secret guardToken`."
        )
