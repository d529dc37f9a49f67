"""Triton on a host: the files of its service, and the wait for its models."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from provisioning import templates
from provisioning.image import gpu_options
from provisioning.remote import Remote, failure
from provisioning.service import Files
from provisioning.variables import env_file
from tritonup import backends
from tritonup.errors import DeployError
from tritonup.triton_log import failure_reason

_ENDED, _TOO_SLOW = 3, 4  # Statuses of `await-triton.sh`.
_LOG_LINES = 3000


def service_files(
    *,
    image: str,
    entrypoint: str,
    release: str,
    portable: Sequence[str],
    gpu: bool,
    env: Mapping[str, str],
) -> Files:
    """All that decides how Triton runs. `release` is a folder's name below `RELEASES`."""
    texts = {
        "unit": templates.render("triton.service"),
        "start": templates.script(
            "start-triton.sh",
            image=image,
            entrypoint=entrypoint,
            release=release,
            portable=portable,
        ),
        "gpu-options.sh": gpu_options(gpu),
        "env": env_file(env),
        "uses": f"{release}\n{image}\n",
    }
    files = {name: text.encode() for name, text in texts.items()}
    with tempfile.TemporaryDirectory(prefix="tritonup-") as scratch:
        for name in portable:
            backends.install(name, Path(scratch, "backends"))
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            files[path.relative_to(scratch).as_posix()] = path.read_bytes()
    return files


def await_ready(remote: Remote, run: str, *, seconds: float) -> None:
    """Wait until the `run` that `Service.switch` began has loaded its models."""
    script = templates.script("await-triton.sh", invocation=run, seconds=int(seconds))
    done = remote.run(script, doing="wait for Triton", timeout=seconds + 60, check=False)
    if done.code == _ENDED:
        raise DeployError(f"Triton did not start:\n{_reason(remote, run)}")
    if done.code == _TOO_SLOW:
        raise DeployError(
            f"The models did not load in {seconds:.0f} s. If they need longer, raise "
            f"`loadTimeout`. Triton's log:\n{_reason(remote, run)}"
        )
    if done.code:
        raise failure("wait for Triton", script, done)


def _reason(remote: Remote, run: str) -> str:
    script = (
        f"journalctl --sync; journalctl _SYSTEMD_INVOCATION_ID={run} "
        f"--all --quiet --output cat --lines {_LOG_LINES} --no-pager"
    )
    log = remote.run(script, doing="read Triton's log").stdout
    # What `docker` says as systemd clears up after a container that is gone already.
    log = re.sub(r"^Error.*No such container.*\n", "", log, flags=re.M)
    return failure_reason(log)
