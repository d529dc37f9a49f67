"""Jobs' leases on a deployment's droplets. Each job writes only tags of its own."""

from contextlib import suppress

from tritonup.guard import leases
from tritonup.targets.digitalocean import droplet_tags, droplets
from tritonup.targets.digitalocean.api import DigitalOceanApi, DigitalOceanError, ScopeError


def new_tag(api: DigitalOceanApi, deployment_id: str, job: str) -> str:
    return droplet_tags.encode_lease(deployment_id, job, int(api.now()) + leases.SECONDS)


def renew(api: DigitalOceanApi, deployment_id: str, job: str) -> bool:
    """Returns whether the deployment has a droplet."""
    running = droplets.belonging_to(api, deployment_id)
    fresh, leased = new_tag(api, deployment_id, job), False
    for droplet in running:
        try:
            api.tag_droplet(droplet.id, fresh)
            leased = True
        except DigitalOceanError as error:
            if error.status not in (404, 422) or api.droplet(droplet.id):
                raise
    # The former one goes last, so that the guard never finds the job without a lease.
    clear(api, deployment_id, [tag for one in running for tag in one.tags if tag != fresh], job)
    return leased


def drop(api: DigitalOceanApi, deployment_id: str, job: str) -> None:
    clear(api, deployment_id, api.tags(), job)


def clear(
    api: DigitalOceanApi, deployment_id: str, tags: list[str], job: str | None = None
) -> None:
    """Delete the leases among `tags` that have expired, or are those of `job`."""
    with suppress(ScopeError):  # They expire anyway.
        for tag in set(tags):
            for holder, ends in droplet_tags.leases_in(deployment_id, [tag]).items():
                if holder == job or ends <= api.now():
                    api.delete_tag(tag)
