"""Deploy what the inputs of a `HostServer` ask for."""

import json
import time

from infra.dynamic import Props, obstacles, report
from provisioning import host_claim
from provisioning.callers import Caller
from provisioning.connection import Access, connect
from provisioning.credentials import Certified
from provisioning.deploy import deploy
from provisioning.gateway import Gateway
from provisioning.host_spec import HostSpec
from provisioning.public_certificate import PublicCertificate
from tritonup import phases
from tritonup.app.release import rebuild
from tritonup.front.companion import Companion
from tritonup.settings.host import USUAL_REQUEST_BYTES

_RENTED_WAIT_SECONDS = 300
_OWN_WAIT_SECONDS = 20


def deploy_props(olds: Props, props: Props) -> Props:
    """Go from the state `olds`, which may be empty, to `props`. Returns the outputs."""
    release, wanted = rebuild(props), spec_of(olds, props)
    wait = _RENTED_WAIT_SECONDS if wanted.rented else _OWN_WAIT_SECONDS
    start = time.time()
    with connect(Access.from_props(props["access"]), wait=wait, report=report) as remote:
        login = phases.Phase("login", start, time.time())
        host_claim.claim(remote, host_claim.Claim(props["owner"], props["token"], props["stack"]))
        deployed = deploy(remote, release, wanted, report)
    return {
        **props,
        **wanted.gateway.urls(),
        "engines": dict(deployed.engines),
        "versions": deployed.record.versions,
        "imageBackends": sorted(deployed.image_backends),
        phases.OUTPUT: phases.to_rows([login, *deployed.phases]),
        "drift": "",
        "fault": "",
    }


def spec_of(olds: Props, props: Props) -> HostSpec:
    """What the inputs `props` ask of a host whose state is `olds`, which may be empty."""
    return HostSpec(
        image=props["image"],
        gpu=props["gpu"],
        rented=props["rented"],
        toolkit_repository=props["toolkitRepository"],
        env=json.loads(props["env"]),
        secret_names=frozenset(props.get("secretNames") or ()),
        load_seconds=props["loadSeconds"],
        obstacles=obstacles(olds, props),
        former_secrets=[json.loads(olds["env"])[name] for name in olds.get("secretNames") or ()],
        front=Companion.of(props),
        gateway=Gateway(
            front=bool(props.get("front")),
            address=props["address"],
            port=int(props["port"]),
            allowed_cidrs=tuple(props["allowedCidrs"]),
            api_key=props["apiKey"],
            ca_cert=props["caCert"],
            identity=Certified(props["certificate"], props["certificateKey"]),
            max_request_bytes=int(props.get("maxRequestBytes") or USUAL_REQUEST_BYTES),
            named_keys=_named_keys(props),
            public=PublicCertificate.from_props(props),
        ),
    )


def _named_keys(props: Props) -> tuple[Caller, ...]:
    limits = {name: int(limit) for name, limit in props.get("keyLimits") or ()}
    keys = sorted((props.get("apiKeys") or {}).items())
    return tuple(Caller(name, key, limits.get(name)) for name, key in keys)
