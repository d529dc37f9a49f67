"""From a booted host to the first answer: python benchmarks/startup.py [ROW...]

It needs what the test hosts need (docs/developing/tests.md), and exits with 1 if a target is
missed. The sources are throttled: the image downloads in `--seconds`, each other in two thirds.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from provisioning import host_claim
from provisioning.connection import connect
from provisioning.deploy import deploy
from tests.provisioning.served_host import CLAIM, ServedHost
from tests.rig import downloads, images
from tests.rig.certificates import HUB, PIP, REGISTRY
from tests.rig.rig import Rig
from tests.support.triton import write_scale_model
from tritonup.front.companion import Companion
from tritonup.images import STANDARD, VLLM
from tritonup.phases import Phase
from tritonup.progress import silent
from tritonup.repository import build_release

EXAMPLES = Path(__file__).parents[1] / "model_repository"
MOST_RATIO = 1.15
SYNCED_BYTES = 50_000_000


def up(site: Any) -> dict[str, Phase]:
    """Its phases, and `all`, from the login to the deployment's end."""
    release = build_release(site.models)
    os.sync()
    start = time.time()
    with connect(site.access) as remote:
        host_claim.claim(remote, CLAIM)
        phases = deploy(remote, release, site.wanted, silent).phases
    return {phase.name: phase for phase in (Phase("all", start, time.time()), *phases)}


def show(phases: Mapping[str, Phase]) -> None:
    zero = phases["all"].start
    for name, phase in phases.items():
        print(f"    {name:9}{phase.start - zero:6.1f} to {phase.end - zero:6.1f} s", flush=True)


def new_site(rig: Any, models: Path, image: str) -> Any:
    """A rented host with the OpenAI front, as a stack has by default."""
    site: Any = ServedHost(rig.host(flavour="preinstalled"), models)
    door = replace(site.wanted.gateway, front=True)
    site.wanted = replace(site.wanted, image=image, rented=True, gateway=door, front=Companion({}))
    return site


def size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@contextmanager
def slow_rsync(bytes_per_second: float) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder:
        limit = f"--bwlimit={bytes_per_second / 1024:.0f}"
        Path(folder, "rsync").write_text(f'#!/bin/sh\nexec {shutil.which("rsync")} {limit} "$@"\n')
        Path(folder, "rsync").chmod(0o755)
        with mock.patch.dict(os.environ, PATH=f"{folder}{os.pathsep}{os.environ['PATH']}"):
            yield


def overlap(
    rig: Any,
    models: Path,
    seconds: float,
    example: str,
    image: str,
    weights: str,
    wheels: list[Path],
) -> bool:
    shutil.copytree(EXAMPLES / example, models / example)
    (write_scale_model(models) / "1/table.bin").write_bytes(os.urandom(SYNCED_BYTES))
    layers = images.layers(image.rpartition(":")[2])
    others = seconds * 2 / 3
    rig.services.throttle(REGISTRY, sum((f / "layer.tar").stat().st_size for f in layers) / seconds)
    rig.services.throttle(HUB, size(downloads.snapshot(weights)) / others)
    rig.services.throttle(PIP, sum(map(size, wheels)) / others)
    site = new_site(rig, models, image)
    with slow_rsync(SYNCED_BYTES / others):
        phases = up(site)
    site.host.destroy()
    rig.services.heal()
    took = {name: phases[name].seconds for name in ("image", "weights", "sync")}
    took["packages and install"] = phases["packages"].seconds + phases["install"].seconds
    parts = [phases[name] for name in ("image", "weights", "sync", "packages", "install")]
    together = max(part.end for part in parts) - min(part.start for part in parts)
    longest = max(took, key=took.__getitem__)
    met = together <= MOST_RATIO * took[longest]
    print(
        f"{example}: {together:.1f} s for all / {took[longest]:.1f} s for the {longest} = "
        f"{together / took[longest]:.2f} (at most {MOST_RATIO}: {'met' if met else 'MISSED'}); "
        f"one after another, {sum(took.values()):.0f} s"
    )
    show(phases)
    return met


def language(rig: Any, models: Path, seconds: float) -> bool:
    """The image has torch, so only the OpenAI front is installed."""
    wheels = [downloads.wheels(*downloads.FRONT)]
    return overlap(rig, models, seconds, "smollm", VLLM.name, downloads.MODELS[0], wheels)


def encoder(rig: Any, models: Path, seconds: float) -> bool:
    """torch and transformers are installed too."""
    wheels = [downloads.wheels(*downloads.FRONT), downloads.wheels(*downloads.TORCH)]
    return overlap(rig, models, seconds, "sentiment", STANDARD.name, downloads.MODELS[1], wheels)


ROWS = {row.__name__: row for row in (language, encoder)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; by default all")
    parser.add_argument("--seconds", type=float, default=120, help="how long the pull takes")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(ROWS)}")
    met = []
    with Rig() as rig:
        for name in options.rows or ROWS:
            with tempfile.TemporaryDirectory() as folder:
                met.append(ROWS[name](rig, Path(folder), options.seconds))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
