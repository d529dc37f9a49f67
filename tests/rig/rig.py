"""One rig: a private network with its services, its hosts and its DigitalOcean."""

import contextlib
import itertools
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

from tests.rig import apt, downloads, images, projects, prometheus, roots
from tests.rig.cache import RigError
from tests.rig.digitalocean.api import DigitalOcean
from tests.rig.host import Host
from tests.rig.janitor import Slot
from tests.rig.kubernetes.cluster import Cluster
from tests.rig.network import Network
from tests.rig.services import Services
from tests.support.project import Project

PROGRAMS = ("debootstrap", "gpg", "ip", "mkfs.ext4", "nft", "ssh-keygen", "systemd-nspawn")


def unavailable() -> str | None:
    """Why test hosts cannot run here, if they cannot."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or os.geteuid():
        return "test hosts need root on Linux, x86-64"
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"test hosts need {', '.join(missing)}: install what tests/rig/packages.txt lists"
    return None


def build() -> None:
    """Fill the cache. Steps that share a part wait for it on its lock."""
    steps = [
        lambda: (roots.preinstalled(), apt.debian_repository(roots.packages())),
        lambda: (downloads.index(), [downloads.snapshot(model) for model in downloads.MODELS]),
        lambda: [images.layers(tag) for tag in images.TAGS],
        prometheus.programs,
    ]
    with ThreadPoolExecutor(len(steps)) as pool:
        list(pool.map(lambda step: step(), steps))


class Rig:
    """A context manager. Scratch projects go into `workdir`, or else vanish with the rig."""

    def __init__(self, workdir: Path | None = None):
        self._workdir, self._numbers = workdir, itertools.count(1)

    def __enter__(self):
        if reason := unavailable():
            raise RigError(reason)
        build()
        with contextlib.ExitStack() as stack:
            self.slot = Slot()
            stack.callback(self.slot.release)
            self._hosts = stack.enter_context(contextlib.ExitStack())
            self._network = Network(self.slot)
            self.address = self._network.machine
            self.services = Services(self.slot, self._network)
            stack.callback(self.services.close)
            self.digitalocean = stack.enter_context(DigitalOcean(self._network, self._new_host))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _new_host(self, **options) -> Host:
        host = Host(self.slot, self._network, **options)
        self._hosts.callback(host.kill)
        return host

    def host(self, *, wait=True, **options) -> Host:
        """Boot a host. The options are those of `Host`."""
        host = self._new_host(**options)
        host.start(wait=wait)
        return host

    @cached_property
    def cluster(self) -> Cluster:
        """The rig's Kubernetes cluster, which starts when it is first used."""
        cluster = Cluster(self.slot.folder / "cluster", self._network.new_address(), self._new_host)
        self._stack.callback(cluster.close)
        return cluster

    def new_workdir(self) -> Path:
        return (self._workdir or self.slot.folder) / f"work{next(self._numbers)}"

    def project(self, stack: str, *, host: Host | None = None, config=None) -> Project:
        """A new project with one stack: `do-gpu`, `kubernetes`, or `ssh` on `host`.

        In `config`, None removes a setting.
        """
        if host is None and stack == "ssh":
            raise ValueError("the ssh stack needs a host")
        api = self.digitalocean
        settings = projects.ssh_settings(host) if host else projects.droplet_settings(api)
        project = projects.new_project(self.new_workdir(), api)
        if stack == "kubernetes":
            settings = projects.join_cluster(project, self.cluster)
        projects.add_stack(project, stack, settings | (config or {}))
        return project
