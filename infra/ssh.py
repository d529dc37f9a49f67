"""The `ssh` target: Triton on a host that the user already has."""

from pathlib import Path

import pulumi

from infra.deployment import Deployment
from infra.host import TritonHost, check_deployable
from provisioning.access import Access, resolve
from tritonup.errors import SettingsError
from tritonup.repository import Release
from tritonup.targets.ssh.settings import SshSettings


class Ssh(Deployment):
    """Serves a release on the host that `settings` names."""

    def __init__(
        self,
        name: str,
        *,
        settings: SshSettings,
        release: Release,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        check_deployable(settings, release, gpu=settings.gpu, own_key=False)
        _require_file("sshKeyFile", settings.ssh_key_file)
        _require_file("knownHostsFile", settings.known_hosts_file)
        _require_private(settings.ssh_key_file)
        access = settings.login()
        route = resolve(Access.from_props(access))
        super().__init__(name, opts)
        host = TritonHost(
            name,
            settings=settings,
            release=release,
            access=access,
            address=route.hostname,
            machine_id=f"{route.hostname}:{route.port}",
            rented=False,
            gpu=settings.gpu,
            opts=pulumi.ResourceOptions(parent=self),
        )
        self.publish(release, host.outputs)


def _require_file(key: str, name: str | None) -> None:
    if name and not (path := Path(name).expanduser()).is_file():
        raise SettingsError(
            f"`{key}` names {path.absolute()}, which is no file. Correct it, or remove it with "
            f"`pulumi config rm {key}` to use what `ssh` would."
        )


def _require_private(name: str | None) -> None:
    """Fabric would take such a key, and rsync's `ssh` would refuse it minutes later."""
    if name and not name.endswith(".pub") and Path(name).expanduser().stat().st_mode & 0o077:
        raise SettingsError(
            f"Others can read your key, so `ssh` refuses it. Run `chmod 600 {name}`."
        )
