"""The root that a node boots from: Debian's containerd, and the programs from conda-forge."""

import shutil
from pathlib import Path

from tests.rig import roots
from tests.rig.cache import FILES, RigError, cached, put_template
from tritonup import conda

# SeaweedFS 4.12 to 4.20 can reconnect to itself in a loop, which takes half a core.
PACKAGES = (
    *("kubernetes-server=1.34", "kubernetes-node", "kubernetes-client", "etcd"),
    "seaweedfs<4.12|>=4.21",
)
PROGRAMS = (
    *("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"),
    *("kubelet", "kube-proxy", "kubectl", "weed"),
)
NODE_FILES = {
    "etc/containerd/config.toml": "node/containerd.toml",
    "etc/cni/net.d/pods.conflist": "node/network.conflist",
    **{f"etc/node/{n}": f"node/{n}" for n in ("start.sh", "kubelet.yaml", "namespace.yaml")},
}


def programs() -> Path:
    """A layer with them in `usr/local/bin`."""

    def build(folder):
        if not (client := conda.client()):
            raise RigError("the cluster comes from conda-forge: install micromamba")
        conda.create(client, folder / "conda", *PACKAGES)
        (folder / "usr/local/bin").mkdir(parents=True)
        for name in PROGRAMS:
            (folder / "conda/bin" / name).resolve().rename(folder / "usr/local/bin" / name)
        shutil.rmtree(folder / "conda")

    return cached("kubernetes", [PACKAGES, PROGRAMS], build)


def _network_plugins() -> Path:
    script = """
        cd /tmp && apt-get download -qq containernetworking-plugins && dpkg -x container*.deb all
        cd all && cp --parents usr/lib/cni/host-local usr/lib/cni/loopback usr/lib/cni/ptp /mnt
    """
    return roots.output_of("cni", roots.base(), script)


def layers() -> list[Path]:
    def build(folder):
        for path, template in NODE_FILES.items():
            put_template(folder / path, template)
        (folder / "etc/systemd/system").mkdir(parents=True)
        for unit in ("docker.service", "docker.socket", "nginx.service"):
            (folder / "etc/systemd/system" / unit).symlink_to("/dev/null")

    own = cached("node", [NODE_FILES, FILES / "node"], build)
    return [*roots.preinstalled(), programs(), _network_plugins(), own]
