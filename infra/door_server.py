"""What runs on a front door, as a resource. Its provider's import path is in users' state."""

import hmac
import json
import secrets
from collections.abc import Mapping
from typing import Any

import pulumi
from pulumi import dynamic

from infra import host_changes
from infra.dynamic import Props, Provider, changed, plain_errors, report
from infra.host_resources import HostServer, no_answer
from provisioning import host_claim
from provisioning.connection import Access, HostUnreachableError, connect
from tritonup.app.release import rebuild
from tritonup.errors import DeployError

_SECRETS = ["env", "apiKey", "apiKeys", "certificateKey", "terms", "doorKeys"]
# The GPU never sees these, so a change needs no proof.
_DOORS_OWN = (
    *("access", "owner", "token", "address", "port", "allowedCidrs", "drift", "fault"),
    *("apiKey", "apiKeys", "keyLimits", "caCert", "certificate", "publicCertificate", "terms"),
)
_KEYS = (*host_changes.KEYS, "terms", "doorKeys", "doorCode", "cacheVolume", "loadSeconds")
_FOR_THE_GPU = sorted(set(_KEYS) - set(_DOORS_OWN))
_WAIT_SECONDS, _GLANCE_SECONDS = 300, 5


class DoorServer(dynamic.Resource, module="tritonup", name="DoorServer"):
    """A front door whose release has passed its proof on a GPU.

    It takes the inputs of a `HostServer`, and `terms` and `doorKeys` as JSON, `doorCode` and
    `cacheVolume`.
    """

    def __init__(self, name: str, props: Mapping[str, Any], opts: pulumi.ResourceOptions) -> None:
        secret = pulumi.ResourceOptions(additional_secret_outputs=_SECRETS)
        everything = {**dict.fromkeys(HostServer.PUBLISHED), **props}
        super().__init__(DoorServerProvider(), name, everything, opts.merge(secret))


class DoorServerProvider(Provider):
    """Its delete does nothing, since the door's droplet goes next."""

    @plain_errors
    def create(self, props: Props) -> dynamic.CreateResult:
        try:
            return dynamic.CreateResult(secrets.token_hex(8), _install({}, props))
        except DeployError as error:
            raise DeployError(
                f"{error}\nThe front door itself stays, and bills. `pulumi up` tries again, and "
                "`pulumi destroy` deletes it."
            ) from None

    def read(self, id_: str, props: Props) -> dynamic.ReadResult:
        """Never raises, since that would block `destroy`. The update that follows raises."""
        from provisioning.front_door import visit

        try:
            with connect(Access.from_props(props["access"]), timeout=_GLANCE_SECONDS) as remote:
                found = visit.look(remote)
        except HostUnreachableError:
            report(no_answer("The front door"))
            return dynamic.ReadResult(id_, props)
        except Exception as error:
            return dynamic.ReadResult(id_, {**props, "drift": str(error) or repr(error)})
        drift = [f"the front door's {name} is down" for name in found.stopped]
        state = found.state
        if [state and state.release, found.gateway, found.code] != props["versions"]:
            drift.append("the front door has another update than the state knows")
        elif found.terms != props["termsDigest"]:
            drift.append("the front door has other limits than the state knows")
        if state and state.pause:
            report(f"Warning: {state.pause}")
        return dynamic.ReadResult(id_, {**props, "drift": ", and ".join(drift)})

    def diff(self, _id: str, olds: Props, news: Props) -> dynamic.DiffResult:
        if replaces := changed(olds, news, ["machineId"]):
            return dynamic.DiffResult(True, replaces)
        if olds.get("drift"):
            report(f"Drift: {olds['drift']}")
        if changed(olds, news, _FOR_THE_GPU):
            report("The front door tests this update on a GPU, and wakes one if it is asleep.")
        return dynamic.DiffResult(bool(changed(olds, news, _KEYS)))

    @plain_errors
    def update(self, _id: str, olds: Props, news: Props) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_install(olds, news))


def _install(olds: Props, props: Props) -> Props:
    # These are slow to import, and most runs change nothing.
    from infra.host_deploy import spec_of
    from provisioning.front_door import stored
    from provisioning.front_door.install import DoorSpec, install
    from tritonup.wake.terms import Terms

    keys = stored.loads(stored.DoorKeys, props["doorKeys"])
    # Keyed, because the name is no secret and some of what it stands for is.
    given = json.dumps([props.get(key) or None for key in _FOR_THE_GPU], sort_keys=True)
    version = hmac.new(keys.api_key.encode(), given.encode(), "sha256").hexdigest()[:16]
    wanted = DoorSpec(stored.loads(Terms, props["terms"]), keys, spec_of(olds, props), version)
    release = rebuild(props)
    with connect(Access.from_props(props["access"]), wait=_WAIT_SECONDS, report=report) as remote:
        host_claim.claim(remote, host_claim.Claim(props["owner"], props["token"], props["stack"]))
        installed = install(remote, release, wanted, report)
    return {
        **props,
        **wanted.host.gateway.urls(),
        "engines": installed.engines,
        "versions": [version, installed.status.gateway, installed.status.code],
        "termsDigest": installed.status.terms,
        "drift": "",
    }
