"""Run llama.cpp's server on SmolLM2, in each type of GGUF file."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import requests
import stamina

from benchmarks.endpoint import Endpoint
from benchmarks.ours import SMOLLM
from benchmarks.rivals import Rival
from benchmarks.verdict import note
from tests.support.triton import free_ports

_CONTEXT = 1024  # Tokens for each client.
_MISSING = """This row needs llama.cpp's `llama-server` and `llama-quantize` on PATH, such as from:
  micromamba create -p DIR -c conda-forge 'llama.cpp=*=cpu*'"""


def require_programs() -> None:
    if not all(map(shutil.which, ("llama-server", "llama-quantize"))):
        sys.exit(_MISSING)


@contextmanager
def gguf_file(kind: str, python: Path) -> Iterator[Path]:
    """`kind` is a type such as `Q8_0`, and `python` is that of the portable engine."""
    with tempfile.TemporaryDirectory() as folder:
        original, file = Path(folder, "original.gguf"), Path(folder, f"{kind}.gguf")
        script = Path(__file__).parent / "peers/as_gguf.py"
        for command in (
            [python, script, SMOLLM, original],
            ["llama-quantize", original, file, kind],
        ):
            done = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
            if done.returncode:
                sys.exit(f"The GGUF file could not be made:\n{done.stderr[-3000:]}")
        yield file


@contextmanager
def server(file: Path, clients: int, options: str = "") -> Iterator[Rival]:
    """With a slot for each client, and a thread for each core."""
    port = free_ports()
    command = ["llama-server", "--model", str(file), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--offline", "--parallel", str(clients), "--ctx-size", str(clients * _CONTEXT)]
    command += ["--threads", str(len(os.sched_getaffinity(0))), *options.split()]
    url, log = f"http://127.0.0.1:{port}", file.with_name(f"{port}.log")
    with log.open("w") as out:
        child = subprocess.Popen(command, stdout=out, stderr=out, start_new_session=True)
    try:
        try:
            _wait_for(url)
        except requests.RequestException:
            sys.exit(f"llama-server did not start:\n{log.read_text()[-3000:]}")
        # conda-forge's build has no AVX, so say what this one has. Later builds do not log it.
        if features := log.read_text().partition("system_info: ")[2].partition("\n")[0]:
            note(features)
        yield Rival(child, Endpoint({"httpUrl": url}, "/completion", (), "tokens_predicted"), {})
    finally:
        child.kill()
        child.wait()


def bodies(prompts: list[tuple[str, int]]) -> list[dict[str, object]]:
    greedy = {"temperature": 0, "top_k": 1, "ignore_eos": True}
    return [{"prompt": prompt, "n_predict": tokens} | greedy for prompt, tokens in prompts]


@stamina.retry(on=requests.RequestException, attempts=None, timeout=120, wait_max=0.5)
def _wait_for(url: str) -> None:
    with requests.Session() as session:
        session.trust_env = False
        session.get(f"{url}/health", timeout=5).raise_for_status()
