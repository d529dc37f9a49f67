"""Put a release that the door has stored on its GPU, with the code that `pulumi up` uses."""

import json
from dataclasses import replace
from pathlib import Path

from provisioning import credentials
from provisioning.deploy import deploy
from provisioning.front_door import answers, parcel, stored
from provisioning.front_door.stored import DoorKeys
from provisioning.pins import read_pins
from provisioning.remote import Remote
from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.wake.rentals import KeptServingError
from tritonup.wake.state import Gpu


class Serving:
    def __init__(self, folder: Path, keys: DoorKeys, gpu: Gpu, cache_device: str) -> None:
        self._folder = folder
        self._release, spec = parcel.unpack((folder / "parcel").read_bytes())
        gateway = replace(
            spec.gateway,
            address=gpu.address,
            allowed_cidrs=(f"{keys.address}/32",),
            api_key=keys.api_key,
            ca_cert=keys.authority.certificate,
            identity=credentials.new_server_certificate(keys.authority, [gpu.address]),
        )
        self._spec = replace(spec, gateway=gateway, cache_device=cache_device)

    def serve(self, remote: Remote, report: OnProgress) -> None:
        pins = json.loads((self._folder / "pins.json").read_bytes())
        deploy(remote, self._release, replace(self._spec, pins=pins), report)

    def prove(self, remote: Remote, report: OnProgress) -> None:
        """Twice, since the second is what every wake will do."""
        try:
            deploy(remote, self._release, self._spec, report)
        except DeployError as error:
            raise KeptServingError(str(error)) from None
        pins = read_pins(remote)
        report("Testing the release again, with the versions that every wake will use")
        deployed = deploy(remote, self._release, replace(self._spec, pins=pins), report)
        results = {
            "pins.json": json.dumps(pins).encode(),
            "answers.json": stored.dumps(answers.record(self._spec.gateway)),
            "engines.json": json.dumps(dict(deployed.engines)).encode(),
        }
        for name, content in results.items():
            stored.replace_file(self._folder / name, content)
