"""Add to the image what the release needs, beside it: `install.py WORK`.

It reads WORK/release, and writes WORK/backends and WORK/python.
"""

import json
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

TRITON = Path("/opt/tritonserver")
NEVER_REPLACED = ("numpy", "torch", "torchaudio", "torchvision", "vllm")
# Kubernetes copies this file into the pod's status.
VERDICT = Path("/dev/termination-log")


def link_backends(work: Path, plan: dict[str, Any]) -> list[str]:
    """The image's own backends always win. Returns the portable ones that fill in."""
    if not (TRITON / "bin/tritonserver").exists():
        sys.exit(
            f"The image has no {TRITON}/bin/tritonserver. Set `image` to one of NVIDIA's Triton "
            "images, or to one that is built on them."
        )
    sources = {
        folder.name: folder
        for folder in sorted(TRITON.glob("backends/*"))
        if (folder / f"libtriton_{folder.name}.so").exists() or (folder / "model.py").exists()
    }
    # A portable backend runs on the Python backend.
    added = [name for name in plan["portable"] if name not in sources and "python" in sources]
    for model, backend in plan["backends"].items():
        if backend not in (*sources, *added):
            sys.exit(
                f"`{model}` needs the `{backend}` backend, and the image has only "
                f"{', '.join(sources) or 'none'}. Set `image` to one that has it."
            )
    sources.update({name: work / "release/backends" / name for name in added})
    (work / "backends").mkdir()
    for name, source in sources.items():
        (work / "backends" / name).symlink_to(source)
    return added


def own_pins() -> list[str]:
    pins = []
    for name in NEVER_REPLACED:
        try:
            pins.append(f"{name}=={metadata.version(name)}")
        except metadata.PackageNotFoundError:
            continue
    return pins


def install(environment: Path, requirements: list[str]) -> None:
    """Into an environment that also sees the image's packages, even if those are in one too."""
    venv.create(environment, symlinks=True)
    packages = sysconfig.get_path("purelib", "posix_prefix", {"base": str(environment)})
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages()]
    Path(packages, "image.pth").write_text("".join(lines))
    run([f"{environment}/bin/python3", "-I", str(Path(__file__).with_name("causes.py"))], packages)
    if not requirements:
        return
    pins = own_pins()
    with tempfile.TemporaryDirectory(dir=environment) as scratch:
        Path(scratch, "requirements.txt").write_text("\n".join(requirements), encoding="utf-8")
        Path(scratch, "constraints.txt").write_text("\n".join(pins))
        options = ["--no-cache-dir", "--no-input", "--disable-pip-version-check"]
        files = ["--constraint", "constraints.txt", "--requirement", "requirements.txt"]
        command = [f"{environment}/bin/python3", "-m", "pip", "install", *options, *files]
        if run(command, scratch):
            sys.exit(
                f"Mend the models' requirements.txt. The image's own {', '.join(pins)} cannot be "
                "replaced: for other versions of those, set `image`."
            )


def run(command: list[str], folder: "str | Path") -> int:
    """Its output goes to the log, without the passwords in URLs."""
    # Each pod installs anew, and Python compiles the few modules that it imports.
    env = {**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_COMPILE": "false"}
    pipe, both = subprocess.PIPE, subprocess.STDOUT
    child = subprocess.Popen(command, cwd=folder, env=env, stdout=pipe, stderr=both)
    for line in child.stdout or ():
        sys.stdout.buffer.write(re.sub(rb"(?<=://)[^/\s@]+@", b"***@", line))
        sys.stdout.buffer.flush()
    return child.wait()


def main(work: Path) -> None:
    plan = json.loads((work / "release/plan.json").read_bytes())
    for name in ("backends", "python"):  # Left by an attempt that failed.
        shutil.rmtree(work / name, ignore_errors=True)
    (work / "home").mkdir(exist_ok=True)
    if plan["app"]:
        command = ["sh", "install.sh", str(work / "python"), "requirements.txt"]
        if run(command, work / "release" / plan["app"]):
            sys.exit("Mend the app's requirements.txt.")
        return
    added = link_backends(work, plan)
    requirements = plan["requirements"] + [line for n in added for line in plan["portable"][n]]
    if requirements or "python" in plan["backends"].values():
        install(work / "python", list(dict.fromkeys(requirements)))
    VERDICT.write_text(json.dumps({"portable": added}))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # A first process has no default.
    main(Path(sys.argv[1]))
