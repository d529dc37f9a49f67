"""Wakes of a front door in the rig, from a cache and with slow sources. It needs the rig's root.

Exits with 1 if a target is missed.
"""

import asyncio
import json
import re
import statistics
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from provisioning import layout
from provisioning.front_door import paths
from tests.rig.certificates import APT, HUB, PIP, REGISTRY
from tests.rig.host import Host
from tests.rig.rig import Rig
from tests.support.sleeping_stack import SleepingStack
from tests.support.triton import wait_for
from tritonup.bench.transports import open_session
from tritonup.wake.terms import MOST_HELD

_ROUNDS, _SOURCE_RATE = 3, 20e6
_OWN_SECONDS, _MOST_MEGABYTES, _BODY_BYTES = 10, 512, 4 << 20
_MEMORY = "cat /proc/[0-9]*/smaps_rollup 2> /dev/null | grep ^Pss:; ss --tcp --memory --no-header"


def one_wake(stack: SleepingStack) -> dict[str, float]:
    """Seconds from a request to its answer, by who takes them."""
    stack.sleep()
    with ThreadPoolExecutor(1) as pool:
        asked = time.time()
        answer = pool.submit(lambda: stack.caller.mark("embed") and time.time())
        [gpu] = wait_for(lambda: stack.gpus)
        wait_for(lambda: stack.api.droplets[gpu]["status"] == "active")
        created = max(one.time for one in stack.api.requests if one.status == 202)
        stack.api.host(gpu).wait_until_booted()
        boot = time.time() - created
        total = answer.result() - asked
    steps = _journal(stack.door, paths.KEEPER_UNIT)
    print(
        "".join(f"  # {when - asked:5.1f} s  {what[:70]}\n" for when, what in steps if when > asked)
    )
    triton = _journal(stack.api.host(gpu), layout.TRITON_UNIT)
    load = max(when for when, what in triton if "successfully loaded" in what) - triton[0][0]
    return {"boot": boot, "Triton's start and load": load, "ours": total - boot - load}


def _journal(host: Host, unit: str) -> list[tuple[float, str]]:
    entries = map(json.loads, host.run(f"journalctl -u {unit} -o json").stdout.splitlines())
    return [(int(one["__REALTIME_TIMESTAMP"]) / 1e6, str(one["MESSAGE"])) for one in entries]


@contextmanager
def peak_megabytes(stack: SleepingStack) -> Iterator[list[float]]:
    """Of all the door's processes, and of the kernel's buffers for its sockets."""
    readings, done = [0.0], threading.Event()

    def read() -> None:
        while not done.wait(1):
            text = stack.door.run(_MEMORY, check=False).stdout
            processes = sum(map(int, re.findall(r"^Pss: +(\d+)", text, re.M))) * 1024
            buffers = re.findall(r"skmem:\(r(\d+),.*?,f(\d+),w(\d+)", text)
            sockets = sum(int(n) for one in buffers for n in one)
            print(f"  # processes {processes / 1e6:.0f} MB, sockets {sockets / 1e6:.0f} MB")
            readings.append((processes + sockets) / 1e6)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            yield readings
        finally:
            done.set()
    reading.result()


async def crowd(stack: SleepingStack) -> list[int]:
    """On Triton's own route, since the OpenAI front would not take so many bytes at once."""
    text = {"name": "text", "shape": [1, 1], "datatype": "BYTES", "data": ["Hi"]}
    body = json.dumps({"inputs": [text]}).encode().ljust(_BODY_BYTES)
    url = f"{stack.outputs['httpUrl']}/v2/models/embed/infer"
    async with open_session(stack.outputs) as session:

        async def ask() -> int:
            async with session.post(url, data=body) as response:
                return response.status

        return await asyncio.gather(*(ask() for _ in range(MOST_HELD)))


def main() -> int:
    with Rig() as rig, SleepingStack(rig, wakeCacheGb=20) as stack:
        stack.up()
        for source in (APT, HUB, PIP, REGISTRY):
            rig.services.throttle(source, _SOURCE_RATE)
        rig.services.requests.clear()
        wakes = [one_wake(stack) for _ in range(_ROUNDS)]
        stack.sleep()
        with peak_megabytes(stack) as readings:
            statuses = asyncio.run(crowd(stack))
        downloads = len(rig.services.requests)
    if set(statuses) != {200}:
        raise RuntimeError(f"Held requests were answered with {sorted(set(statuses))}.")
    print(f"  # ours: {', '.join(format(wake['ours'], '.1f') for wake in wakes)} s")
    middle = {part: statistics.median(wake[part] for wake in wakes) for part in wakes[0]}
    parts = ", ".join(f"{part} {seconds:.1f} s" for part, seconds in middle.items())
    held = f"{MOST_HELD} requests of {_BODY_BYTES >> 20} MiB"
    results = {
        f"Cached wakes made {downloads} requests to the sources, of 0": not downloads,
        f"A wake: {parts}, of {_OWN_SECONDS} s": middle["ours"] < _OWN_SECONDS,
        f"The door, with {held}: {max(readings):.0f} MB, of {_MOST_MEGABYTES} MB": max(readings)
        <= _MOST_MEGABYTES,
    }
    for line, met in results.items():
        print(f"{line}. The target is {'met' if met else 'MISSED'}.")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
