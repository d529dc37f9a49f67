"""`pulumi up` with nothing to do, beside an empty program: python -m benchmarks.unchanged

It needs what the test hosts need (docs/developing/tests.md). The two sides take turns, each with
its preview, and the median of each counts. A miss is followed by the processes of one more turn.
"""

import argparse
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil

from benchmarks.durations import compare, seconds
from tests.rig import projects
from tests.rig.rig import Rig
from tests.support.triton import free_ports, write_scale_model

TARGET = 2
CONFIG = {"models": ["scale"]}
# By a part of the command line. The rest is the engine and its language host.
PARTS = {
    "python-exec": "the program",
    "pulumi.dynamic": "dynamic providers",
    "-m pip": "pip list",
    "tests.rig.plugin": "stand-in plugin",
    "stack export": "pulumi stack export",
    "stack history": "pulumi stack history",
    "whoami": "pulumi whoami",
}
# The least that a program can be, if a refresh is to run any code of its own.
ONE_RESOURCE = """from pulumi import dynamic

class Idle(dynamic.ResourceProvider):
    def create(self, props):
        return dynamic.CreateResult("idle", {})

class Nothing(dynamic.Resource):
    pass

Nothing(Idle(), "idle", {})
"""


@dataclass
class Span:
    part: str
    start: float
    end: float
    cpu: float


def up(project: Any) -> float:
    return seconds(lambda: project.pulumi("up", "--yes", "--expect-no-changes"))


def descendants(*, without: set[psutil.Process]) -> list[psutil.Process]:
    found = []
    for child in set(psutil.Process().children()) - without:
        with suppress(psutil.Error):
            found += [child, *child.children(recursive=True)]
    return found


def timeline(project: Any) -> list[Span]:
    """Sampled, since Pulumi leaves its children's CPU time out of its own."""
    before, began = set(psutil.Process().children()), time.perf_counter()
    spans: dict[psutil.Process, Span] = {}
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(project.pulumi, "up", "--yes", "--expect-no-changes")
        while not running.done():
            now = time.perf_counter() - began
            for one in descendants(without=before):
                with suppress(psutil.Error):  # It may have ended.
                    if command := " ".join(one.cmdline()):
                        part = next((PARTS[key] for key in PARTS if key in command), "Pulumi")
                        start = spans[one].start if one in spans else now
                        spans[one] = Span(part, start, now, sum(one.cpu_times()[:2]))
            time.sleep(0.04)
        running.result()
    return list(spans.values())


def cpu_of(spans: list[Span]) -> str:
    totals = {one.part: sum(s.cpu for s in spans if s.part == one.part) for one in spans}
    parts = ", ".join(f"{part} {total:.2f}" for part, total in totals.items())
    return f"{sum(totals.values()):.2f} s ({parts})"


def profile(project: Any, empty: Any) -> None:
    spans = timeline(project)
    print(f"    CPU: {cpu_of(spans)}\n    CPU of the empty one: {cpu_of(timeline(empty))}")
    for one in spans:
        if one.part != "Pulumi":
            print(f"    {one.start:5.2f} to {one.end:5.2f} s, CPU {one.cpu:.2f} s  {one.part}")


def deployed(project: Any, stack: str) -> Any:
    write_scale_model(project.models)
    project.up(stack)
    return project


def of_program(rig: Any, program: str) -> Any:
    project = rig.project("do-gpu")
    (project.path / "__main__.py").write_text(program)
    project.up("do-gpu")
    return project


@contextmanager
def floor(rig: Any) -> Iterator[tuple[Any, Any]]:
    yield of_program(rig, ONE_RESOURCE), None


@contextmanager
def local(rig: Any) -> Iterator[tuple[Any, Any]]:
    project = projects.new_project(rig.new_workdir(), rig.digitalocean)
    projects.add_stack(project, "local", CONFIG | {"port": free_ports()})
    try:
        yield deployed(project, "local"), None
    finally:
        project.destroy("local")


@contextmanager
def ssh(rig: Any) -> Iterator[tuple[Any, Any]]:
    host = rig.host(flavour="preinstalled")
    yield deployed(rig.project("ssh", host=host, config=CONFIG), "ssh"), host
    host.kill()


@contextmanager
def digitalocean(rig: Any) -> Iterator[tuple[Any, Any]]:
    rig.digitalocean.flavour = "preinstalled"
    project = deployed(rig.project("do-gpu", config=CONFIG), "do-gpu")
    host = rig.digitalocean.host(int(project.outputs("do-gpu")["dropletId"]))
    yield project, host
    host.kill()


@contextmanager
def sagemaker(rig: Any) -> Iterator[tuple[Any, Any]]:
    from tests.rig.aws.fixtures import running_cloud, sagemaker_project  # moto is slow to import.

    (folder := rig.new_workdir()).mkdir()
    with running_cloud(folder) as cloud:
        yield deployed(sagemaker_project(cloud, rig.new_workdir(), **CONFIG), "sagemaker"), None


@contextmanager
def kubernetes(rig: Any) -> Iterator[tuple[Any, Any]]:
    small = {"cpu": "0.05", "memory": "1.5Gi", "sharedMemory": "0.5Gi"}
    yield deployed(rig.project("kubernetes", config=CONFIG | small), "kubernetes"), None


def measure(name: str, project: Any, host: Any, empty: Any, turns: int) -> None:
    if host:
        host.run("echo LogLevel VERBOSE > /etc/ssh/sshd_config.d/0.conf; systemctl restart ssh")
    ours, plain = zip(*((up(project), up(empty)) for _ in range(turns)), strict=True)
    met = compare(f"`up` with nothing changed, {name}", TARGET, list(ours), list(plain))
    if host:
        log = host.run("journalctl --sync; journalctl --unit ssh").stdout
        commands = log.count("Starting session") / turns
        verdict = "met" if 0 < commands <= 3 else "MISSED"
        print(f"    {commands:g} remote commands, preview included (at most 3: {verdict})")
    if not met:
        profile(project, empty)


def main() -> None:
    # The cluster comes last, since it runs until the rig ends.
    rows = (floor, local, ssh, digitalocean, sagemaker, kubernetes)
    targets = {one.__name__: one for one in rows}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=targets, default=list(targets))
    parser.add_argument("--turns", type=int, default=9)
    arguments = parser.parse_args()
    with Rig() as rig:
        empty = of_program(rig, "import pulumi\n")
        for name in filter(arguments.only.__contains__, targets):
            with targets[name](rig) as (project, host):
                measure(name, project, host, empty, arguments.turns)


if __name__ == "__main__":
    main()
