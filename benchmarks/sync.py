"""Deploying to a host, beside the plain way to do the same: python benchmarks/sync.py

It needs what the test hosts need (docs/developing/tests.md). The two sides of a row take turns,
and the median of each counts. The steps below a row are those of tritonup's last turn.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchmarks.durations import compare, seconds
from provisioning import host_claim, layout
from provisioning.connection import connect
from provisioning.progress import StepReporter
from provisioning.record import status
from provisioning.sync import sync
from tests.provisioning.served_host import CLAIM, ServedHost, access_to
from tests.rig.rig import Rig
from tests.support.load import ask
from tests.support.triton import write_scale_model
from tritonup.client import HttpClient
from tritonup.images import STANDARD
from tritonup.progress import silent
from tritonup.repository import Release, build_release

MIB = 1 << 20
BY_HAND = Path(__file__).parent / "plain/bare_host.sh"


def ssh(host: Any) -> list[str]:
    known = f"-oUserKnownHostsFile={host.known_hosts_file}"
    return ["ssh", "-F", os.devnull, "-i", str(host.key_file), known, "-l", host.user]


def plain_rsync(host: Any, models: Path) -> None:
    command = ["rsync", "-a", "-e", shlex.join(ssh(host)), f"{models}/", f"{host.address}:/models"]
    subprocess.run(command, check=True, timeout=1800)


def first_sync(title: str, most: float, host: Any, models: Path, turns: int) -> Release:
    """Leaves the release on the host."""
    hashing = seconds(lambda: build_release(models))
    release, ours, plain = build_release(models), [], []
    with connect(access_to(host)) as remote:
        host_claim.claim(remote, CLAIM)
        remote.take_over()
        progress = StepReporter(remote, silent)
        steps: dict[str, float] = {}
        run = remote.run

        def timed(script: str, **options: Any) -> Any:
            started, done = time.perf_counter(), run(script, **options)
            steps[options["doing"]] = time.perf_counter() - started
            return done

        remote.run = timed  # type: ignore[method-assign]
        for _ in range(turns):
            host.run(f"rm -rf {layout.MODELS}/*")
            plain.append(seconds(lambda: plain_rsync(host, models)))
            host.run("rm -rf /models")
            ours.append(seconds(lambda: sync(remote, release, (), progress)))
    compare(title, most, ours, plain)
    for doing, took in steps.items():
        print(f"    {took:5.2f} s  {doing}")
    print(f"    before it, reading and hashing the files on this computer: {hashing:.2f} s")
    return release


def large(rig: Any, models: Path, turns: int) -> None:
    host, weights = rig.host(flavour="preinstalled"), write_scale_model(models) / "1/weights.bin"
    with weights.open("wb") as file:
        for _ in range(1024):
            file.write(os.urandom(MIB))
    key = first_sync("First sync of 1 GiB", 1.2, host, models, turns).models[0].digest[:16]

    host.run(f"cd {layout.MODELS}; mkdir live; ln -s ../store/{key} live/scale")
    with weights.open("r+b") as file:
        file.seek(500 * MIB + 123)
        file.write(os.urandom(MIB))
    host.meter_ssh()
    with connect(access_to(host)) as remote:
        sync(remote, build_release(models), status(remote).intact, StepReporter(remote, silent))
    sent = host.ssh_bytes / MIB
    verdict = "met" if sent <= 3 else "MISSED"
    print(f"1 MiB changed in 1 GiB: {sent:.2f} MiB on the wire (at most 3: {verdict})")
    host.destroy()


def small(rig: Any, models: Path, turns: int) -> None:
    host, model = rig.host(flavour="preinstalled"), write_scale_model(models)
    for number in range(10_000):
        (folder := model / f"1/data/{number // 100}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.bin").write_bytes(os.urandom(4096))
    first_sync("10,000 files of 4 KiB", 1.5, host, models, turns)
    host.destroy()


def bare(rig: Any, models: Path, turns: int) -> None:
    write_scale_model(models)
    steps: list[tuple[float, str]] = []

    def by_hand(host: Any) -> None:
        for part in ("install", "launch"):
            command = [*ssh(host), host.address, "bash", "-c", shlex.quote(BY_HAND.read_text())]
            words = [*command, "bash", part, STANDARD.name]
            subprocess.run(words, check=True, capture_output=True, input=b"", timeout=1800)
            if part == "install":
                plain_rsync(host, models)
        with HttpClient(f"http://{host.address}:8000") as client:
            assert ask(client, "scale") == 2

    def by_tritonup(host: Any) -> None:
        steps[:] = [(time.perf_counter(), "Logging in")]
        ServedHost(host, models).deploy(report=lambda it: steps.append((time.perf_counter(), it)))
        steps.append((time.perf_counter(), ""))

    def on_a_new_host(work: Callable[[Any], None]) -> float:
        host = rig.host()
        took = seconds(lambda: work(host))
        host.destroy()
        return took

    pairs = [(on_a_new_host(by_tritonup), on_a_new_host(by_hand)) for _ in range(turns)]
    compare("Bare host to first answer", 1.2, [a for a, _ in pairs], [b for _, b in pairs])
    for (start, title), (end, _) in pairwise(steps):
        print(f"    {end - start:5.2f} s  {title}")


def main() -> None:
    rows = {row.__name__: row for row in (large, small, bare)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=rows, default=list(rows))
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    with Rig() as rig, tempfile.TemporaryDirectory() as scratch:
        for name in arguments.only:
            (models := Path(scratch, name)).mkdir()
            rows[name](rig, models, arguments.turns)
            shutil.rmtree(models)


if __name__ == "__main__":
    main()
