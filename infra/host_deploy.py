"""Deploy what the inputs of a `HostServer` ask for."""

import json

from infra import host_changes
from infra.dynamic import Props, report
from provisioning import tenancy
from provisioning.connection import Access, connect
from provisioning.credentials import Certified
from provisioning.deploy import deploy
from provisioning.gateway import Gateway
from provisioning.wanted import Wanted
from tritonup.app.release import rebuild
from tritonup.settings.host import USUAL_REQUEST_BYTES

_RENTED_WAIT_SECONDS = 300
_OWN_WAIT_SECONDS = 20


def deploy_props(olds: Props, props: Props) -> Props:
    """Go from the state `olds`, which may be empty, to `props`. Returns the outputs."""
    release = rebuild(props)
    wanted = Wanted(
        image=props["image"],
        gpu=props["gpu"],
        rented=props["rented"],
        toolkit_repository=props["toolkitRepository"],
        env=json.loads(props["env"]),
        secret_names=frozenset(props.get("secretNames") or ()),
        load_seconds=props["loadSeconds"],
        obstacles=host_changes.obstacles(olds, props),
        former_secrets=[json.loads(olds["env"])[name] for name in olds.get("secretNames") or ()],
        gateway=Gateway(
            address=props["address"],
            port=int(props["port"]),
            allowed_cidrs=tuple(props["allowedCidrs"]),
            api_key=props["apiKey"],
            ca_cert=props["caCert"],
            identity=Certified(props["certificate"], props["certificateKey"]),
            max_request_bytes=int(props.get("maxRequestBytes") or USUAL_REQUEST_BYTES),
        ),
    )
    wait = _RENTED_WAIT_SECONDS if wanted.rented else _OWN_WAIT_SECONDS
    with connect(Access.from_props(props["access"]), wait=wait, report=report) as remote:
        tenancy.claim(remote, tenancy.Claim(props["owner"], props["token"], props["stack"]))
        deployed = deploy(remote, release, wanted, report)
    return {
        **props,
        **wanted.gateway.urls(),
        "engines": dict(deployed.engines),
        "versions": [deployed.record.triton, deployed.record.gateway],
        "imageBackends": sorted(deployed.image_backends),
        "drift": "",
        "fault": "",
    }
