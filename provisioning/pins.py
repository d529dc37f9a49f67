"""What exactly a host serves, so that another can serve the same after its sources have moved."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from provisioning import host_program, packages
from provisioning.packages import PinnedLayer
from provisioning.record import status
from provisioning.remote import Remote
from tritonup.errors import DeployError


@dataclass(frozen=True)
class Pins:
    """The value of `read_pins`, which is stored: a field may be added, and none may change."""

    image: str = ""
    """Its name and its digest."""
    models: PinnedLayer | None = None
    front: PinnedLayer | None = None
    hub: Mapping[str, Any] = field(default_factory=dict)
    """What `listing` of `hub_cache.py` gives."""

    @classmethod
    def of(cls, stored: Mapping[str, Any] | None, *, image: str) -> "Pins":
        """Empty for None. Raises `DeployError` for those of another image."""
        if stored is None:
            return cls()
        layers = {key: PinnedLayer(**stored[key]) for key in ("models", "front") if stored[key]}
        pins = cls(**{**stored, **layers})
        if pins.image.partition("@")[0] != image.partition("@")[0]:
            raise DeployError(
                f"The release was proven on {pins.image}, and not on {image}. "
                "Run `pulumi up` to prove it again."
            )
        return pins

    @property
    def env(self) -> dict[str, str]:
        """Or a model that names no commit would ask the Hub for its newest."""
        return {"HF_HUB_OFFLINE": "1"} if self.hub else {}


def read_pins(remote: Remote) -> dict[str, Any]:
    """The image's digest, the packages' versions and the Hub's commits, as JSON without secrets."""
    if not (proven := status(remote).proven):
        raise DeployError("The host serves no release, so nothing can be pinned. Run `pulumi up`.")
    name, *layers = proven.images
    script = f"docker image inspect {shlex.join(proven.images)}"
    base, *built = json.loads(remote.run(script, doing="inspect the images").stdout)
    pythons = packages.FOR_AN_APP if proven.app else packages.FOR_MODELS, packages.FOR_THE_FRONT
    pinned = {
        key: PinnedLayer(about["Id"], packages.added(remote, base["Id"], layer, python))
        for key, layer, about, python in zip(
            ("models", "front"), layers, built, pythons, strict=False
        )
        if about["Id"] != base["Id"]
    }
    hub = host_program.call(remote, "hub_cache.py", "listing", doing="list the weights")
    image = _with_digest(name, base["RepoDigests"] or ())
    return asdict(Pins(image, pinned.get("models"), pinned.get("front"), hub))


def _with_digest(name: str, digests: list[str] | tuple[()]) -> str:
    if "@" in name:
        return name
    for repository, _, digest in (each.partition("@") for each in digests):
        # Docker leaves `docker.io/` out.
        if f"/{repository}:" in f"/{name}:":
            return f"{name}@{digest}"
    raise DeployError(
        f"{name} is only on this host, so no other could serve it. Push it to a registry, and set "
        "`image` to its name there."
    )
