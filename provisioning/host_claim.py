"""A host serves one stack. Claim it for that stack, and leave it as it was found."""

import shlex
from dataclasses import dataclass

from provisioning import layout, templates
from provisioning.remote import Remote, failure
from tritonup.errors import DeployError

_TAKEN = 3  # A status of `claim.sh`.


@dataclass(frozen=True)
class Claim:
    """A stack's hold on a host."""

    owner: str
    """Differs even between stacks of the same name."""
    token: str
    """Differs between one stack's claims, which may reach one machine by two names."""
    name: str
    """The stack, for people."""


def claim(remote: Remote, wanted: Claim) -> None:
    """Make our folder, unless another stack has it."""
    script = templates.script("claim.sh", owner=wanted.owner, token=wanted.token, name=wanted.name)
    doing = f"make {layout.ROOT}"
    files = "".join(f"{templates.render(name).strip()}\0" for name in ("uninstall.sh", "store.py"))
    done = remote.run(script, doing=doing, stdin=files, check=False)
    if done.code == _TAKEN:
        raise DeployError(
            f"{remote.route.hostname} already serves another stack, "
            f"`{done.stdout.splitlines()[-1]}`. Destroy that stack first. If its state is lost, "
            f"run `sudo bash {layout.UNINSTALL}` on the host."
        )
    if done.code:
        raise failure(doing, script, done)


def vacate(remote: Remote, token: str) -> None:
    """Remove what we put on the host, unless a newer claim has taken it over."""
    held = f"grep -qsxF {shlex.quote(token)} {layout.ROOT}/owner"
    script = f"if {held}; then bash {layout.UNINSTALL}; fi"
    remote.run(script, doing="remove tritonup from the host", timeout=900)
