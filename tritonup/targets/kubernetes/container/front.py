"""The OpenAI front in a pod: `front.py WORK serve ARGUMENT…`, and `front.py WORK outlast`.

It installs its packages while Triton loads. `bundle.json`, beside this file, has its code.
"""

import fcntl
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path


def install(folder: Path) -> None:
    """Once for each pod, and apart from the image's packages."""
    if folder.exists():
        return
    bundle = json.loads(Path(__file__).with_name("bundle.json").read_bytes())
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    options = ["--no-cache-dir", "--no-input", "--disable-pip-version-check", "--no-compile"]
    done = subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, "-t", draft, *bundle["requirements"]],
        env={**os.environ, "PIP_ROOT_USER_ACTION": "ignore", "PIP_CONSTRAINT": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode:
        said = done.stdout.decode(errors="replace")
        print(re.sub(r"(?<=://)[^/\s@]+@", "***@", said), flush=True)  # A URL may hold a password.
        sys.exit(
            "The OpenAI front needs an image with pip and Python 3.10 or later, and a package "
            "index. To do without it, set `openai` to false."
        )
    for name, text in bundle["files"].items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).write_text(text, encoding="utf-8")
    draft.rename(folder)


def serve(work: Path, arguments: list[str]) -> None:
    # As in serve.py, so that both find one cache.
    if not os.access(os.environ.get("HOME", "/"), os.W_OK):
        os.environ["HOME"] = f"{work}/home"
    os.environ.setdefault("HF_HOME", f"{work}/home/huggingface")
    os.environ.pop("PYTHONPATH", None)
    install(work / "openai")
    os.chdir(work / "openai")
    os.set_inheritable(lock(work), True)
    os.execv(sys.executable, [sys.executable, "-S", "-u", *arguments])


def lock(work: Path) -> int:
    """Held for as long as the front runs."""
    descriptor = os.open(work / "openai.lock", os.O_CREAT | os.O_WRONLY, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # A first process has no default.
    if sys.argv[2] == "serve":
        serve(Path(sys.argv[1]), sys.argv[3:])
    else:  # Before Triton's signal, after which it would refuse what the front has accepted.
        lock(Path(sys.argv[1]))
