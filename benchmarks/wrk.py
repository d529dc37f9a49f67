"""Load from wrk, for servers that answer faster than Python can ask."""

import os
import shutil
import signal
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.verdict import Figure
from tritonup import conda
from tritonup.cache import cached_folder

JSON = {"Content-Type": "application/json"}
_SCRIPT = Path(__file__).with_suffix(".lua")
_PATIENCE = 60  # Seconds for an answer.


class LoadError(Exception):
    """Not every request was answered well, so there is no figure."""


@dataclass(frozen=True)
class Load(Figure):
    answered: int = 0
    busiest: float = 0
    """The share of a core that wrk's busiest thread took. Near 1, wrk set the pace."""


def program() -> Path:
    return Path(shutil.which("wrk") or from_conda())


def from_conda() -> Path:
    """This build needs only glibc and OpenSSL 3, so it can be copied to another host."""
    if not (client := conda.client()):
        raise SystemExit("wrk comes from conda-forge. Install micromamba, mamba or conda.")
    folder = cached_folder("wrk-4.2", lambda folder: conda.create(client, folder, "wrk=4.2"))
    return folder / "bin/wrk"


def load(
    url: str,
    bodies: Iterable[bytes],
    seconds: float,
    clients: int,
    *,
    headers: Mapping[str, str] = JSON,
    counter: str = "",
) -> Load:
    """Post the bodies in turn. The rate is of answers, or of what their JSON key `counter` counts.

    Requests under way after `seconds` are waited for, so the server is left idle.
    """
    most = max(1, len(os.sched_getaffinity(0)) // 4)
    threads = max(count for count in range(1, most + 1) if clients % count == 0)
    fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head = f"POST {urlsplit(url).path} HTTP/1.1\r\nHost: {urlsplit(url).netloc}\r\n{fields}"
    with tempfile.NamedTemporaryFile() as file:
        for body in bodies:
            request = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
            file.write(b"%d\n%s" % (len(request), request))
        file.flush()
        options = [f"-t{threads}", f"-c{clients}", f"-d{int(seconds) + _PATIENCE}"]
        given = [file.name, seconds, clients // threads, threads, counter]
        command = [program(), *options, f"-T{_PATIENCE}", "-s", _SCRIPT, url, "--", *given]
        lines = _run([word for word in map(str, command) if word], threads)
    return parse(lines, threads, counted=bool(counter))


def _run(command: list[str], threads: int) -> list[str]:
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, **pipes, text=True, errors="replace") as wrk:
        lines = []
        try:
            for line in wrk.stdout:
                lines.append(line)
                if line.startswith("thread ") and not (threads := threads - 1):
                    wrk.send_signal(signal.SIGINT)
        finally:
            wrk.kill()
    return lines


def parse(lines: list[str], threads: int, *, counted: bool = False) -> Load:
    """What `wrk.lua` printed. Raises `LoadError`."""
    said: dict[str, list[str]] = {"thread": [], "total": [], "refusal": []}
    for kind, _, rest in (line.strip().partition(" ") for line in lines):
        said.get(kind, []).append(rest)
    if not said["total"]:
        raise LoadError(f"wrk failed: {''.join(lines).strip()[-500:]}")
    broken, p95_us = map(int, said["total"][0].split())
    if said["refusal"]:
        count = sum(int(line.split()[1]) for line in said["thread"])
        raise LoadError(f"{count or 'Some'} answers were bad, such as {said['refusal'][0]}")
    if broken or len(said["thread"]) < threads:
        raise LoadError(f"Some requests got no answer, with {broken} socket errors.")
    rows = (map(float, line.split()) for line in said["thread"])
    answered, _, work, mean, last, cpu = zip(*rows, strict=True)
    # A queue is worked off at full speed until its last answer. Texts are generated side by side,
    # so there the rate falls with each client that leaves.
    spent = statistics.mean(mean) if counted else max(last)
    return Load(sum(work) / spent, p95_us / 1000, int(sum(answered)), max(cpu) / max(last))
