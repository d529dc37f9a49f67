"""How to reach a host, and what OpenSSH's own files on this computer add to that."""

import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from tritonup import commands

_SSH_PORT = 22
_LOCAL_SECONDS = 30


@dataclass(frozen=True)
class Access:
    """With `host_keys`, nothing else counts. Without, `known_hosts` and `~/.ssh/config` do."""

    address: str
    port: int | None = None
    user: str | None = None
    private_key: str | None = field(default=None, repr=False)
    key_file: str | None = None
    host_keys: tuple[str, ...] = ()
    """Public keys, each as `ssh-ed25519 AAAA…`."""
    known_hosts_file: str | None = None

    @classmethod
    def from_props(cls, props: Mapping[str, Any]) -> Self:
        """Read a resource's input, whose keys are in camel case and whose numbers are floats."""
        return cls(
            address=props["address"],
            port=int(props["port"]) if props.get("port") else None,
            user=props.get("user") or None,
            private_key=props.get("privateKey") or None,
            key_file=props.get("keyFile") or None,
            host_keys=tuple(props.get("hostKeys") or ()),
            known_hosts_file=props.get("knownHostsFile") or None,
        )


@dataclass(frozen=True)
class Route:
    """An `Access` with nothing left open."""

    hostname: str
    port: int
    user: str
    host_keys: tuple[str, ...]
    key_files: tuple[Path, ...] = ()
    proxy_command: str | None = None
    known_as: str = ""
    """The host's name in `known_hosts`; empty when its keys are pinned."""


def resolve(access: Access) -> Route:
    """Fill in what `access` leaves open, as `ssh` would."""
    own_key = [Path(access.key_file).expanduser().absolute()] if access.key_file else []
    if access.host_keys:
        keys = tuple(" ".join(key.split()[:2]) for key in access.host_keys)
        port, user = access.port or _SSH_PORT, access.user or "root"
        return Route(access.address, port, user, keys, tuple(own_key))
    options = _ssh_options(access)
    hostname, port, user = options["hostname"][0], int(options["port"][0]), options["user"][0]
    default_name = hostname if port == _SSH_PORT else f"[{hostname}]:{port}"
    known_as = options.get("hostkeyalias", [default_name])[0]
    listed = " ".join(options["userknownhostsfile"] + options["globalknownhostsfile"]).split()
    known_hosts = [access.known_hosts_file] if access.known_hosts_file else listed
    key_files = own_key or _existing(options.get("identityfile", []))
    return Route(
        hostname,
        port,
        user,
        _known_keys(known_as, _existing(known_hosts)),
        tuple(key_files),
        _proxy_command(options, {"%h": hostname, "%p": str(port), "%r": user}),
        known_as,
    )


def _ssh_options(access: Access) -> dict[str, list[str]]:
    port = ["-p", str(access.port)] if access.port else []
    user = ["-l", access.user] if access.user else []
    command = ["ssh", "-G", *port, *user, "--", access.address]
    listing = commands.run(command, doing="read ssh's settings", timeout=_LOCAL_SECONDS)
    options: dict[str, list[str]] = {}
    for line in listing.splitlines():
        name, _, value = line.partition(" ")
        options.setdefault(name, []).append(value)
    return options


def _existing(names: list[str]) -> list[Path]:
    return [path for name in names if (path := Path(name).expanduser().absolute()).is_file()]


def _known_keys(name: str, files: list[Path]) -> tuple[str, ...]:
    """`ssh-keygen` does the matching, since entries may be hashed or hold wildcards."""
    trusted, revoked = [], []
    for file in files:
        command = ["ssh-keygen", "-F", name, "-f", str(file)]
        found = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_LOCAL_SECONDS
        )
        for line in found.stdout.splitlines():
            match line.split():
                case ["@revoked", _, kind, key, *_]:
                    revoked.append(f"{kind} {key}")
                case [names, kind, key, *_] if not names.startswith(("#", "@")):
                    trusted.append(f"{kind} {key}")
    return tuple(key for key in dict.fromkeys(trusted) if key not in revoked)


def _proxy_command(options: dict[str, list[str]], tokens: dict[str, str]) -> str | None:
    if jumps := options.get("proxyjump"):
        *earlier, last = jumps[0].split(",")
        through = ["-J", ",".join(earlier)] if earlier else []
        target = f"[{tokens['%h']}]:{tokens['%p']}"
        return shlex.join(["ssh", "-oBatchMode=yes", *through, "-W", target, f"ssh://{last}"])
    command = options.get("proxycommand", [""])[0]
    for token, value in tokens.items():
        command = command.replace(token, value)
    return command or None
