"""Log in to the host of a `digitalocean` or `ssh` stack."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from provisioning import layout
from provisioning.connection import Access, Remote, connect
from tritonup.errors import TritonupError
from tritonup.settings.ssh import SshSettings
from tritonup_cli.stack import Stack


@dataclass(frozen=True)
class Forwarded:
    """Triton's own ports, as they appear on this computer's loopback: no TLS, key or gateway."""

    http_url: str
    grpc_url: str
    metrics_url: str
    remote: Remote


def access_of(stack: Stack, outputs: Mapping[str, Any] | None = None) -> Access:
    """How to log in. Pass the stack's `outputs` if you have them, since reading them is slow."""
    if outputs is None or not outputs.get("sshAddress"):
        settings = stack.settings()
        if isinstance(settings, SshSettings):
            return Access(
                settings.host,
                settings.ssh_port,
                settings.ssh_user,
                key_file=_from_project(stack, settings.ssh_key_file),
                known_hosts_file=_from_project(stack, settings.known_hosts_file),
            )
        if settings.target != "digitalocean":
            raise TritonupError(f"The `{settings.target}` target has no host to log in to.")
    outputs = stack.outputs() if outputs is None else outputs
    if not all(map(outputs.get, ("sshAddress", "sshPrivateKey", "sshHostKey"))):
        raise TritonupError(f"The stack `{stack.name}` has no droplet. Run `pulumi up` first.")
    return Access(
        outputs["sshAddress"],
        private_key=outputs["sshPrivateKey"],
        host_keys=(outputs["sshHostKey"],),
    )


@contextmanager
def triton_ports(stack: Stack, outputs: Mapping[str, Any] | None = None) -> Iterator[Forwarded]:
    """Forward Triton's ports. They include model control, so keep the block short."""
    with connect(access_of(stack, outputs)) as remote, ExitStack() as forwards:
        http, grpc, metrics = (
            f"127.0.0.1:{forwards.enter_context(remote.forward(port))}"
            for port in layout.TRITON_PORTS
        )
        yield Forwarded(f"http://{http}", grpc, f"http://{metrics}/metrics", remote)


def _from_project(stack: Stack, name: str | None) -> str | None:
    """Pulumi runs in the project's folder, and a command may run below it."""
    return str(stack.project.root / Path(name).expanduser()) if name else None
