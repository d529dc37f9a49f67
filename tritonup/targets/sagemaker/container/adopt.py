"""Do from inside a model's process what `activate` does, since Triton 25.08 no longer runs that.

Triton now only puts the folder `bin` first on the PATH. Its Python takes the `python3` there for a
virtual environment's, and so runs the `.pth` file that calls `main`, before the model's own code.
"""

import json
import os
import shlex
import signal
import site
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
_DESCRIBE = (
    "import json, site, sys; own = [site.USER_SITE] if site.ENABLE_USER_SITE else []; "
    "print(json.dumps([sys.executable, sys.prefix, own + site.getsitepackages()]))"
)


def main() -> None:
    folders = os.get_exec_path()
    others = [folder for folder in folders if Path(folder).resolve() != ROOT / "bin"]
    if others == folders:
        return  # Python runs a virtual environment's `.pth` files twice.
    os.environ["PATH"] = os.pathsep.join(others)
    try:
        _take_variables()
        _take_packages()
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        print(f"tritonup: could not prepare the model's process: {error}", file=sys.stderr)
        sys.stderr.flush()
        # Python would go on without them, and Triton would wait for a process that just ended.
        os.kill(os.getppid(), signal.SIGKILL)
        os._exit(1)


def _take_variables() -> None:
    # Latin-1 keeps every byte, whatever this process's locale is.
    words = shlex.split(_python("-I", str(ROOT / "enter.py")).decode("latin-1"))
    for assignment in words[1::2]:  # Each follows the word `export`.
        name, _, value = assignment.encode("latin-1").partition(b"=")
        os.environb[name] = value


def _take_packages() -> None:
    """Become like the `python3` that the PATH now leads to, which child processes then run."""
    sys.executable, sys.prefix, folders = json.loads(_python("-c", _DESCRIBE))
    sys.exec_prefix = sys.prefix
    for folder in filter(os.path.isdir, folders):
        site.addsitedir(folder)


def _python(*arguments: str) -> bytes:
    return subprocess.check_output(["python3", *arguments], timeout=300)
