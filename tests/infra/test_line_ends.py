"""Git on Windows checks text files out with CRLF. Nothing that a target gets may differ for it."""

import json
import shutil
import subprocess
import sys

from tests.support.environment import CHECKOUT

FOLDERS = ("tritonup", "provisioning", "infra", "model_repository", "examples/pytriton")
# It runs in the copy, and so imports the copy's code.
DIGESTS = """
import json
from pathlib import Path

from provisioning import credentials, gateway, hostkey, templates, triton, versions, weights
from tritonup import backends
from tritonup.app.release import build_app
from tritonup.app.source import AppSpec
from tritonup.kubernetes import packing
from tritonup.repository import build_release

assert Path(backends.__file__).is_relative_to(Path.cwd())
models = build_release(Path("model_repository"))
folder = Path("examples/pytriton")
app = build_app(AppSpec(folder / "server_v1.py", folder, exclude=("words.json",)))
door = gateway.Gateway("host", 8000, (), "k" * 32, "", credentials.Certified("", ""))
service = triton.service_files(
    image="i", entrypoint="e", portable=list(backends.PORTABLE), gpu=True, env={}
)
print(json.dumps({
    "models": models.id,
    "app": app.id,
    "portable backends": backends.digest(backends.PORTABLE),
    "templates": templates.digest(),
    "Triton's service": versions.version_of(service),
    "the gateway": versions.version_of(door.service_files(ipv6=True)),
    "user data": hostkey.user_data(credentials.KeyPair("private", "public")),
    "the download of weights": weights.script_files([]),
    "a pod's scripts": packing.scripts(),
    "a pod's models": packing.pack(models, gpu=True).digest,
    "a pod's app": packing.pack(app, gpu=True).digest,
}))
"""


def digests_in(checkout):
    command = [sys.executable, "-B", "-c", DIGESTS]
    done = subprocess.run(command, cwd=checkout, capture_output=True, text=True, timeout=300)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


def test_a_checkout_with_crlf_deploys_the_same_bytes(tmp_path):
    for folder in FOLDERS:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / folder, tmp_path / folder, ignore=ignored)
    plain = digests_in(tmp_path)
    for path in tmp_path.rglob("*"):
        if path.is_file() and b"\0" not in (content := path.read_bytes()):
            path.write_bytes(content.replace(b"\n", b"\r\n"))
    assert digests_in(tmp_path) == plain
