"""The `digitalocean` target: a GPU droplet that is rented, guarded and provisioned."""

from infra.digitalocean.component import DigitalOcean

__all__ = ["DigitalOcean"]
