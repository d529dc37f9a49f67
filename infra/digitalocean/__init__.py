"""The `digitalocean` target: a GPU droplet that is rented, guarded and provisioned."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infra.digitalocean.component import DigitalOcean

__all__ = ["DigitalOcean"]


def __getattr__(name: str) -> object:
    # Each start of the dynamic providers imports this package, and needs none of the component.
    if name not in __all__:
        raise AttributeError(name)
    from infra.digitalocean.component import DigitalOcean

    return DigitalOcean
