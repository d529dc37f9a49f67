"""Images that are laid out like NVIDIA's, around the real Triton from its wheel.

Layers are plain tar files: on a local link, compression would only cost time.
"""

import hashlib
import json
import re
import shutil
import zipfile
from pathlib import Path

from tests.rig import downloads, roots
from tests.rig.cache import FILES, HOST_PATH, cached, in_root, put, put_template, sh
from tests.rig.certificates import PIP

REPOSITORY, RELEASE = "nvidia/tritonserver", "25.11"
TAGS = (f"{RELEASE}-py3", f"{RELEASE}-vllm-python-py3")
PAUSE = "pause"  # The tag of the image that holds a Kubernetes pod's namespaces open.
TRUST = "/etc/ssl/certs/ca-certificates.crt"
CONFIG = {
    "Entrypoint": ["/opt/nvidia/nvidia_entrypoint.sh"],
    "WorkingDir": "/opt/tritonserver",
    "Env": [
        f"PATH=/opt/tritonserver/bin:{HOST_PATH}",
        "CUDA_VERSION=13.0.2.006",
        f"NVIDIA_TRITON_SERVER_VERSION={RELEASE}",
        "NVIDIA_VISIBLE_DEVICES=all",
        "OMP_NUM_THREADS=1",  # The tests fill the cores, so more would only wait for each other.
        "PIP_BREAK_SYSTEM_PACKAGES=1",
        f"SSL_CERT_FILE={TRUST}",
        f"REQUESTS_CA_BUNDLE={TRUST}",
    ],
}
PIP_INSTALL = (
    "pip install -q --break-system-packages --no-index --no-compile --no-cache-dir -f /mnt"
)
# Compiling only what a model imports takes a fraction of the time of compiling everything.
WARM_UP = """python3 -c '
import torch, transformers
transformers.AutoTokenizer, transformers.LlamaForCausalLM, transformers.DistilBertModel'"""


def _pack(folder: Path) -> None:
    """Write `layer.tar` and its `digest` from the folder's `root/`."""
    sh("tar", "--create", "--file", folder / "layer.tar", "--directory", folder / "root", ".")
    with (folder / "layer.tar").open("rb") as file:
        put(folder / "digest", hashlib.file_digest(file, "sha256").hexdigest())


def _python() -> Path:
    below, numpy = roots.base(), downloads.wheels(downloads.NUMPY)
    script = f"""
        {roots.INSTALL} libpython{downloads.PYTHON} python3-pip
        {PIP_INSTALL} numpy && python3 -c 'import numpy'
        printf '[global]\\nindex-url = https://{PIP}/simple\\n' > /etc/pip.conf
        {roots.FORGET_MIRROR}
        rm -rf /usr/share/doc /usr/share/locale /usr/share/man /var/cache/apt/*.bin
        mkdir /.flat && tar -c --one-file-system --exclude=./.flat --exclude='./dev/*' -C / . |
            tar -x -C /.flat
    """

    def build(folder):
        (folder / "upper").mkdir()
        in_root(below, folder / "upper", script, share=numpy)
        (folder / "upper/.flat").rename(folder / "root")
        shutil.rmtree(folder / "upper")
        _pack(folder)

    return cached("layer-python", [*below, numpy, script], build)


def _triton() -> Path:
    wheels = downloads.wheels(downloads.TRITON, dependencies=False)

    def build(folder):
        # The programs look for their libraries in a folder three levels above `bin/`.
        places = {
            "pytriton/tritonserver/bin/": "opt/tritonserver/bin/",
            "pytriton/tritonserver/backends/": "opt/tritonserver/backends/",
            "pytriton/tritonserver/caches/": "opt/tritonserver/caches/",
            f"pytriton/tritonserver/python_backend_stubs/{downloads.PYTHON}/": (
                "opt/tritonserver/backends/python/"
            ),
            "nvidia_pytriton.libs/": "nvidia_pytriton.libs/",
        }
        with zipfile.ZipFile(next(wheels.glob("*.whl"))) as wheel:
            for name in wheel.namelist():
                for old, new in places.items():
                    if name.startswith(old) and not name.endswith("/") and "libpython" not in name:
                        put(folder / "root" / name.replace(old, new), wheel.read(name), 0o755)
        put_template(folder / "root/opt/nvidia/nvidia_entrypoint.sh", "image/entrypoint.sh")
        _pack(folder)
        shutil.rmtree(folder / "root")

    return cached("layer-triton", [wheels, FILES / "image"], build)


def _torch() -> Path:
    python, wheels = _python(), downloads.wheels(*downloads.TORCH)
    script = f"""
        {PIP_INSTALL} torch transformers
        cd /usr/local/lib/python3*/dist-packages/torch
        rm -rf include test lib/*test*.so && find bin -type f ! -name torch_shm_manager -delete
        cd / && mknod /dev/urandom c 1 9 && {WARM_UP} && rm -rf /dev/* /root/.cache /tmp/*
    """

    def build(folder):
        (folder / "root").mkdir()
        in_root([python / "root"], folder / "root", script, share=wheels)
        _pack(folder)
        shutil.rmtree(folder / "root")

    return cached("layer-torch", [python, wheels, script], build)


def exists(tag: str) -> bool:
    """`TAG.1`, `TAG.2` and so on are rebuilds: other images, with the same layers."""
    return tag in (*TAGS, PAUSE) or re.sub(r"\.\d+$", "", tag) in TAGS


def layers(tag: str) -> list[Path]:
    """The cached layers of an image, lowest first."""
    return [_python(), _triton(), *([_torch()] if "vllm" in tag else [])]


def _vllm(folder: Path) -> Path:
    """vLLM needs a GPU, so the project's portable backend takes its place."""
    from tritonup.backends import install

    backends = folder / "root/opt/tritonserver/backends"
    backends.mkdir(parents=True)
    install("vllm", backends)
    with zipfile.ZipFile(next(downloads.wheels("llguidance").glob("*.whl"))) as wheel:
        wheel.extractall(backends / "vllm")  # NVIDIA's image has it too.
    _pack(folder)
    return folder


def publish(storage: Path, tag: str) -> None:
    """Add an image to a registry's storage folder, linking to the cached layers."""
    top = storage / "docker/registry/v2"
    repository = top / "repositories" / REPOSITORY

    def add(media_type, content, digest=None):
        digest = digest or hashlib.sha256(content).hexdigest()
        data = top / "blobs/sha256" / digest[:2] / digest / "data"
        if isinstance(content, bytes):
            put(data, content)
        elif not data.exists():
            data.parent.mkdir(parents=True)
            data.symlink_to(content)
        put(repository / "_layers/sha256" / digest / "link", f"sha256:{digest}")
        kind = f"application/vnd.docker.{media_type}"
        return {"mediaType": kind, "size": data.stat().st_size, "digest": f"sha256:{digest}"}

    folders = layers(tag) + ([_vllm(storage / "vllm")] if "vllm" in tag else [])
    stack = [
        add("image.rootfs.diff.tar", folder / "layer.tar", (folder / "digest").read_text())
        for folder in folders
    ]
    idle = {"Entrypoint": ["sleep", "infinity"]} if tag == PAUSE else {}
    config = {
        "architecture": "amd64",
        "os": "linux",
        "created": "2025-11-26T00:00:00Z",
        "config": CONFIG | {"Labels": {"tag": tag}} | idle,
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in stack]},
        "history": [{"created_by": folder.name} for folder in folders],
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.docker.distribution.manifest.v2+json",
        "config": add("container.image.v1+json", json.dumps(config).encode()),
        "layers": stack,
    }
    digest = add("distribution.manifest.v2+json", json.dumps(manifest).encode())["digest"]
    put(repository / "_manifests/revisions" / digest.replace(":", "/") / "link", digest)
    put(repository / "_manifests/tags" / tag / "current/link", digest)
