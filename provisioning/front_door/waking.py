"""One wake: rent a GPU host, arm its guard, and deploy a stored release as `pulumi up` would.

The keeper starts it as `waking VERSION prove|serve GPU`, and reads its `News`, a line each. That
keeper may be newer than this code, so the arguments and the lines never change their meaning.
"""

import json
import os
import sys
import threading
from dataclasses import replace
from pathlib import Path

from provisioning import credentials, host_claim, hostkey, watchdog
from provisioning.connection import Access, HostUnreachableError, Remote, connect
from provisioning.deploy import deploy
from provisioning.front_door import answers, parcel, paths, stored
from provisioning.front_door.stored import DoorKeys
from provisioning.host_spec import HostSpec
from provisioning.pins import read_pins
from tritonup.errors import DeployError, TritonupError
from tritonup.repository import Release
from tritonup.retry import attempts
from tritonup.wake.keeper import ARMING_SECONDS
from tritonup.wake.rentals import MonthUsedError, NotRentedError, rentals_for
from tritonup.wake.state import Gpu
from tritonup.wake.terms import Terms
from tritonup.wake.world import News

_SSH_SECONDS = 300


class _RolledBackError(DeployError):
    pass


_ENDS = {
    MonthUsedError: "month-used",
    NotRentedError: "not-rented",
    _RolledBackError: "rolled-back",
}


class Wake:
    def __init__(self, version: str) -> None:
        self._folder = Path(paths.RELEASES, version)
        self._terms, self._keys = stored.load(Terms, paths.TERMS), stored.load(DoorKeys, paths.KEYS)
        self._rentals = rentals_for(self._terms)
        # Nothing else may write among the news.
        self._out, self._lock = os.fdopen(os.dup(1), "wb", buffering=0), threading.Lock()
        os.dup2(2, 1)

    def run(self, gpu: Gpu | None, *, prove: bool) -> None:
        try:
            release, spec = parcel.unpack((self._folder / "parcel").read_bytes())
            gpu = gpu or self._rent()
            spec = self._for(gpu, spec)
            with connect(self._access(gpu), wait=_SSH_SECONDS, report=self._report) as remote:
                identity = self._terms.identity
                claim = host_claim.Claim(identity.deployment_id, "rented", str(identity))
                host_claim.claim(remote, claim)
                if prove:
                    self._prove(remote, release, spec)
                else:
                    pins = json.loads((self._folder / "pins.json").read_bytes())
                    deploy(remote, release, replace(spec, pins=pins), self._report)
        except TritonupError as error:
            self._say(News(_ENDS.get(type(error), "failed"), str(error)))
        else:
            self._say(News("done"))

    def _rent(self) -> Gpu:
        one_use, lasting = credentials.new_key_pair(), credentials.new_key_pair()
        gpu = self._rentals.rent(hostkey.user_data(one_use), self._report)
        self._say(News("gpu", gpu=gpu))
        for attempt in attempts(HostUnreachableError, seconds=ARMING_SECONDS):
            with attempt:
                access = hostkey.settle(
                    self._access(gpu), one_use=one_use.public, lasting=lasting, report=self._report
                )
                self._arm(gpu, access)
        gpu = replace(gpu, host_key=lasting.public)
        self._say(News("gpu", gpu=gpu))
        return gpu

    def _arm(self, gpu: Gpu, access: Access) -> None:
        self._report("Installing the cost guard")
        with connect(access, wait=60) as remote:
            watchdog.arm(
                remote,
                target=self._terms.target,
                server_id=int(gpu.id) if gpu.id.isdecimal() else gpu.id,
                deployment_id=self._terms.identity.deployment_id,
                token=self._terms.guard_token,
                api_url=self._terms.api_url,
                notify_url=self._terms.notify_url,
            )

    def _prove(self, remote: Remote, release: Release, spec: HostSpec) -> None:
        """Twice, since the second is what every wake will do."""
        try:
            deploy(remote, release, spec, self._report)
        except DeployError as error:
            raise _RolledBackError(str(error)) from None
        pins = read_pins(remote)
        self._report("Testing the release again, with the versions that every wake will use")
        deployed = deploy(remote, release, replace(spec, pins=pins), self._report)
        results = {
            "pins.json": json.dumps(pins).encode(),
            "answers.json": stored.dumps(answers.record(spec.gateway)),
            "engines.json": json.dumps(dict(deployed.engines)).encode(),
        }
        for name, content in results.items():
            stored.replace_file(self._folder / name, content)

    def _for(self, gpu: Gpu, spec: HostSpec) -> HostSpec:
        gateway = replace(
            spec.gateway,
            address=gpu.address,
            allowed_cidrs=(f"{self._keys.address}/32",),
            api_key=self._keys.api_key,
            ca_cert=self._keys.authority.certificate,
            identity=credentials.new_server_certificate(self._keys.authority, [gpu.address]),
        )
        return replace(spec, gateway=gateway, cache_device=self._rentals.cache_device())

    def _access(self, gpu: Gpu) -> Access:
        return Access(gpu.address, private_key=self._keys.login_key, host_keys=(gpu.host_key,))

    def _report(self, line: str) -> None:
        self._say(News("step", line))

    def _say(self, news: News) -> None:
        with self._lock:
            self._out.write(stored.dumps(news) + b"\n")


if __name__ == "__main__":
    name, purpose, known = sys.argv[1:]
    Wake(name).run(stored.loads(Gpu, known) if known else None, prove=purpose == "prove")
