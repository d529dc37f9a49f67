"""Print what a host knows of the GPU in `CARD`, which a line before this text sets.

It runs on that host, so it needs only the standard library.
"""

import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path


def ask(query):
    command = ["nvidia-smi", f"--id={CARD}", query, "--format=csv,noheader,nounits"]  # noqa: F821
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    if done.returncode:
        raise SystemExit(f"nvidia-smi exited with {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout.splitlines()


def field(file, name):
    return int(Path(file).read_text().partition(f"\n{name}:")[2].split()[0])


def model_of(pid):
    """The file in the command line of Triton's Python process. vLLM's engine is a child of that."""
    with suppress(OSError):
        while int(pid) > 0:
            program, *words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if program.endswith(b"/triton_python_backend_stub"):
                return words[0].decode(errors="replace")
            pid = field(f"/proc/{pid}/status", "PPid")
        return ""
    return None  # Such as a process of the host, seen from a container.


def most_of_ram():
    """Linux refuses a single request for more than this, unless it is told to refuse none."""
    if Path("/proc/sys/vm/overcommit_memory").read_text().strip() == "1":
        return None
    total = int(Path("/proc/meminfo").read_text().split()[1])
    return (total + field("/proc/meminfo", "SwapTotal")) * 1024


found = {"card": None, "processes": [], "most_of_ram": most_of_ram()}
if shutil.which("nvidia-smi"):
    found["card"] = ask("--query-gpu=name,uuid,driver_version,memory.total,memory.used")[0]
    for line in ask("--query-compute-apps=pid,used_memory"):
        pid, _, used = line.partition(", ")
        found["processes"].append([model_of(pid) if pid.isdecimal() else None, used])
print(json.dumps(found))
