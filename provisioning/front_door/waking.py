"""One wake: rent a GPU host, arm its guard, and deploy a stored release as `pulumi up` would.

The keeper starts it as `waking VERSION prove|serve GPU`, and reads its `News`, a line each. That
keeper may be newer than this code, so the arguments and the lines never change their meaning.
"""

import os
import sys
import threading
from dataclasses import replace
from pathlib import Path

from provisioning import credentials, host_claim, hostkey, watchdog
from provisioning.connection import Access, HostUnreachableError, connect
from provisioning.front_door import paths, stored
from provisioning.front_door.stored import DoorKeys
from tritonup.errors import TritonupError
from tritonup.retry import attempts
from tritonup.wake.keeper import ARMING_SECONDS
from tritonup.wake.rentals import KeptServingError, MonthUsedError, NotRentedError, rentals_for
from tritonup.wake.state import Gpu
from tritonup.wake.terms import Terms
from tritonup.wake.world import News

_SSH_SECONDS = 300


_ENDS: dict[type, str] = {
    MonthUsedError: "month-used",
    NotRentedError: "not-rented",
    KeptServingError: "rolled-back",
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
            one_use = credentials.new_key_pair()
            if not gpu:
                gpu = self._rentals.rent(hostkey.user_data(one_use), self._report)
                self._say(News("gpu", gpu=gpu))
            # Slow to import, which costs nothing while the host boots.
            from provisioning.front_door.serving import Serving

            serving = Serving(self._folder, self._keys, gpu, self._rentals.cache_device())
            gpu = gpu if gpu.host_key else self._guard(gpu, one_use.public)
            with connect(self._access(gpu), wait=_SSH_SECONDS, report=self._report) as remote:
                identity = self._terms.identity
                claim = host_claim.Claim(identity.deployment_id, "rented", str(identity))
                host_claim.claim(remote, claim)
                (serving.prove if prove else serving.serve)(remote, self._report)
        except TritonupError as error:
            self._say(News(_ENDS.get(type(error), "failed"), str(error)))
        else:
            self._say(News("done"))

    def _guard(self, gpu: Gpu, one_use: str) -> Gpu:
        lasting = credentials.new_key_pair()
        for attempt in attempts(HostUnreachableError, seconds=ARMING_SECONDS):
            with attempt:
                access = hostkey.settle(
                    self._access(gpu), one_use=one_use, lasting=lasting, report=self._report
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
