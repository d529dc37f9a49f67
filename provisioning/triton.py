"""Triton on a host: the files of its service, its restart, and the links to its models."""

import base64
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from provisioning import layout, templates
from provisioning.image import gpu_options
from provisioning.key_values import KeyValues
from provisioning.record import HostRecord
from provisioning.remote import Remote, failure
from provisioning.variables import env_file
from provisioning.versions import Files, sealed, version_of
from tritonup import backends, model_processes
from tritonup.app import launcher
from tritonup.app.log import app_failure, too_slow
from tritonup.app.release import NAME
from tritonup.backends.served import causes
from tritonup.errors import DeployError
from tritonup.repository.config import CONFIG
from tritonup.rollout.arguments import SERIAL_LOAD_ENV, triton_command
from tritonup.settings.host import LARGEST_REQUEST_BYTES
from tritonup.triton_log import failure_reason

_ENDED, _TOO_SLOW, _CRASHED = 3, 4, 5  # Statuses of `await-triton.sh`.
_LOG_LINES = 3000


def service_files(
    *,
    image: str,
    entrypoint: str,
    portable: Sequence[str],
    gpu: bool,
    env: Mapping[str, str],
    command: Sequence[str] = (),
    has_vllm: bool = False,
    limits_input: bool = False,
    asked: Sequence[str] = (),
) -> Files:
    """All that decides how Triton runs, but for its models. A change needs a restart.

    `command` runs in the same container in place of the image's Triton. `has_vllm` and
    `limits_input` describe the image and not the models, so that any model can be swapped in later.
    """
    serial_load = has_vllm and gpu and not command
    env = {**SERIAL_LOAD_ENV, **env} if serial_load else env
    triton = triton_command("/models/live", serial_load=serial_load, asked=asked)
    if limits_input:
        # Out of the gateway's way for good, so that `maxRequestSize` changes without a restart.
        triton.append(f"--http-max-input-size={LARGEST_REQUEST_BYTES}")
    container = {"image": image, "entrypoint": entrypoint, "portable": portable}
    start = templates.script("start-triton.sh", **container, command=list(command or triton))
    if command:  # An app takes no names of models.
        start = start.removesuffix(' "$@"\n') + "\n"
    files: dict[str, str | bytes] = {
        "unit": templates.render("triton.service"),
        "boot": templates.script("boot-triton.sh"),
        "start": start,
        "fence": templates.script("fence.sh"),
        "gpu-options.sh": gpu_options(gpu),
        "env": env_file(env),
        "causes.py": "" if command else Path(causes.__file__).read_text(encoding="utf-8"),
    }
    if not command:
        files["revive.py"] = templates.render("revive.py")
        files["model_processes.py"] = Path(model_processes.__file__).read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory(prefix="tritonup-") as scratch:
        for name in portable:
            backends.install(name, Path(scratch, "backends"))
        for path in filter(Path.is_file, Path(scratch).rglob("*")):
            files[path.relative_to(scratch).as_posix()] = path.read_bytes()
    return sealed(files)


def app_command(secret_names: Iterable[str]) -> list[str]:
    """What serves an app. The container's ports are published on the host's loopback alone."""
    python, files = f"{layout.APP_ENVIRONMENT}/bin/python3", f"/models/live/{NAME}"
    return launcher.command(python, files, address="0.0.0.0", port=8000, hide=secret_names)


def install(remote: Remote, files: Files) -> None:
    """Store a version without starting it."""
    remote.write_folder(f"{layout.ROOT}/triton/{version_of(files)}", files)


def fence(remote: Remote, version: str) -> None:
    """Put back the firewall rules that each start of Triton makes."""
    remote.run(
        f"bash {layout.ROOT}/triton/{version}/fence", doing="restore Triton's firewall rules"
    )


def restart(remote: Remote, record: HostRecord, *, on_trial: bool, seconds: float) -> str:
    """Let requests in flight finish, and start on `record`. Returns systemd's id of the run."""
    trial = record.text() if on_trial else ""
    script = templates.script("restart-triton.sh", version=record.triton, size=len(trial))
    done = remote.run(script, doing="start Triton", stdin=trial, timeout=300)
    run = KeyValues(done.stdout).first("InvocationID")
    _await_ready(remote, run, seconds, app=record.app)
    return run


def log_start(remote: Remote, run: str) -> str:
    """The first lines that this run of Triton logged, as far as the journal still has them."""
    script = f"journalctl --sync || true; head --lines {_LOG_LINES} < <({_journal_of(run)})"
    return remote.run(script, doing="read Triton's log").stdout


class HostModelStore:
    """The `ModelStore` of `rollout.swap`: the links in Triton's repository on a host."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def link(self, name: str, key: str) -> None:
        script = templates.script("link-model.sh", name=name, key=key)
        self._remote.run(script, doing=f"link {name}")

    def unlink(self, name: str) -> None:
        script = f"rm -f {layout.MODELS}/live/{shlex.quote(name)}"
        self._remote.run(script, doing=f"unlink {name}")

    def config(self, key: str) -> str:
        path = f"{layout.MODELS}/store/{key}/{CONFIG}"
        script = f"[ ! -e {path} ] || {{ printf config=; base64 --wrap 0 {path}; }}"
        done = self._remote.run(script, doing="read a model's config")
        return base64.b64decode(KeyValues(done.stdout).first("config")).decode(
            errors="surrogateescape"
        )


def _await_ready(remote: Remote, run: str, seconds: float, *, app: bool) -> None:
    script = templates.script("await-triton.sh", invocation=run, seconds=int(seconds))
    done = remote.run(script, doing="wait for Triton", timeout=seconds + 60, check=False)
    if done.code in (_ENDED, _TOO_SLOW, _CRASHED):
        log = log_end(remote, run)
        if app:
            what = too_slow(seconds) if done.code == _TOO_SLOW else "The app did not start:"
            raise DeployError(f"{what}\n{app_failure(log)}")
        what = {
            _ENDED: "Triton did not start:",
            _CRASHED: "A model's process crashed:",
            _TOO_SLOW: f"The models did not load in {seconds:.0f} s. If they need longer, raise "
            "`loadTimeout`. Triton's log:",
        }[done.code]
        raise DeployError(f"{what}\n{failure_reason(log)}")
    if done.code:
        raise failure("wait for Triton", script, done)


def _journal_of(run: str) -> str:
    return f"journalctl _SYSTEMD_INVOCATION_ID={run} --all --quiet --output cat --no-pager"


def log_end(remote: Remote, run: str) -> str:
    """The last lines that this run of Triton logged."""
    script = f"journalctl --sync; {_journal_of(run)} --lines {_LOG_LINES}"
    log = remote.run(script, doing="read Triton's log").stdout
    # What systemd's commands say as they clear up after a container that is gone already.
    return re.sub(r"^(Error.*No such container|Failed to kill unit).*\n", "", log, flags=re.M)
