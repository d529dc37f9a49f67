"""The Python packages that a layer has added to an image."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from provisioning import layout, templates
from provisioning.key_values import KeyValues
from provisioning.remote import Remote

Packages = Mapping[str, Sequence[str]]
"""By its name, each one's version, and its commit or hash if it came from a URL."""

FOR_MODELS = ("python3", "-")
FOR_AN_APP = (f"{layout.APP_ENVIRONMENT}/bin/python3", "-")
FOR_THE_FRONT = ("python3", "-", layout.FRONT_PACKAGES)


@dataclass(frozen=True)
class PinnedLayer:
    """A layer as it was proven."""

    id: str
    packages: Packages

    @property
    def constraints(self) -> list[str]:
        """What makes pip choose the same again."""
        return [f"{name}=={version}" for name, (version, _) in self.packages.items()]

    def differences(self, found: Packages) -> list[str]:
        """The names of the packages that `found` has otherwise."""
        names = sorted({*self.packages, *found})
        return [n for n in names if list(self.packages.get(n, ())) != list(found.get(n, ()))]


def added(remote: Remote, base: str, layer: str, python: Sequence[str]) -> Packages:
    """What `layer` has and `base` has not. `python` is one of this module's three commands."""
    own = {} if python == FOR_THE_FRONT else _listed(remote, base, FOR_MODELS)
    found = _listed(remote, layer, python)
    return {name: found[name] for name in sorted(found) if found[name] != own.get(name)}


def _listed(remote: Remote, image: str, python: Sequence[str]) -> Packages:
    options = "--rm --interactive --network none --user 0 --env NVIDIA_VISIBLE_DEVICES=void"
    script = f"docker run {options} --entrypoint {shlex.join([python[0], image, *python[1:]])}"
    program = templates.render("list_packages.py")
    done = remote.run(script, doing="list an image's packages", stdin=program, timeout=300)
    return dict(json.loads(KeyValues(done.stdout).first("packages")))
