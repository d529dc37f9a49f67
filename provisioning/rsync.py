"""Run rsync to a host, with the trust and the login of an open connection."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from provisioning.remote import Done, Remote, failure
from tritonup.errors import DeployError

_ALIAS = "tritonup-host"
_SILENCE_SECONDS = 300
# AES first: processors have instructions for it, and none for OpenSSH's own first choice.
_CIPHERS = "aes128-gcm@openssh.com,aes256-gcm@openssh.com,chacha20-poly1305@openssh.com,aes256-ctr"
# The key goes from standard input to an agent that lives for this one command, never to a disk.
_WITH_AGENT = 'ssh-add -q -t 300 - && "$@"; status=$?; ssh-agent -k > /dev/null; exit $status'


def programs(*, own_key: bool) -> tuple[str, ...]:
    """What this computer must have. `own_key` is for a login with a key from the state."""
    return ("rsync", "ssh", *(("ssh-agent", "ssh-add") if own_key else ("ssh-keygen",)))


def lacking(*, own_key: bool) -> str:
    """A message on those of the `programs` that this computer does not have, if there are any."""
    missing = [name for name in programs(own_key=own_key) if not shutil.which(name)]
    packages = dict.fromkeys("rsync" if name == "rsync" else "openssh-client" for name in missing)
    message = (
        f"This computer lacks `{'`, `'.join(missing)}`, which tritonup needs to copy models to a "
        f"host. Run `sudo apt-get install {' '.join(packages)}`, or the like on your system."
    )
    return message if missing else ""


def rsync(
    remote: Remote, source: Path, paths: Sequence[str], destination: str, *, timeout: float
) -> int:
    """Copy these files below `source`, using what lies at their places. Returns the bytes sent."""
    with tempfile.TemporaryDirectory(prefix="tritonup-") as scratch:
        # The key that the open connection verified is the only one accepted.
        Path(scratch, "known_hosts").write_text(f"{_ALIAS} {remote.host_key}\n")
        # In a script, because versions of rsync differ in how they split `--rsh`.
        Path(scratch, "ssh").write_text(f'shift; exec {shlex.join(_ssh(remote))} "$@"\n')
        Path(scratch, "files").write_bytes(b"\0".join(map(os.fsencode, paths)) + b"\0")
        command = [
            *("rsync", "--from0", "--files-from=files", "--copy-links", "--ignore-times"),
            *("--chmod=u=rwX,go=rX", "--partial", "--stats", f"--timeout={_SILENCE_SECONDS}"),
            *("--rsh=sh ./ssh", f"--rsync-path={remote.sudo}rsync"),
            *(f"{source.absolute()}/", f"{_ALIAS}:{destination}/"),
        ]
        key = remote.access.private_key
        agent = ["ssh-agent", "sh", "-c", _WITH_AGENT, "sh"] if key else []
        done = _run([*agent, *command], key or "", scratch, timeout, remote.stopped)
    if done.code:
        statistics_dropped = Done(done.code, "", done.stderr)
        error = failure("copy the models", shlex.join(command), statistics_dropped)
        raise DeployError(f"{error}\nThe next `pulumi up` resumes the copy.")
    sent = re.search(r"Total (?:bytes )?sent: ([0-9,]+)", done.stdout)
    return int(sent[1].replace(",", "")) if sent else 0


def _ssh(remote: Remote) -> list[str]:
    access, route = remote.access, remote.route
    options = (
        *("BatchMode=yes", "StrictHostKeyChecking=yes", f"HostKeyAlias={_ALIAS}"),
        *("UserKnownHostsFile=known_hosts", f"GlobalKnownHostsFile={os.devnull}"),
        *("CheckHostIP=no", "UpdateHostKeys=no", "VerifyHostKeyDNS=no", "ControlPath=none"),
        *("ForwardAgent=no", "ClearAllForwardings=yes", "RemoteCommand=none", "RequestTTY=no"),
        *("ConnectTimeout=30", "ServerAliveInterval=10", "ServerAliveCountMax=6"),
        f"Ciphers={_CIPHERS}",
    )
    return [
        *("ssh", "-p", str(route.port), "-l", route.user),
        *(("-F", os.devnull) if access.host_keys else ()),
        *(("-i", str(route.key_files[0])) if access.key_file else ()),
        *(f"-o{option}" for option in options),
        *("--", access.address),
    ]


def _run(
    command: list[str], stdin: str, folder: str, timeout: float, stopped: threading.Event
) -> Done:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"LC_ALL": "C"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as process:
        deadline, unsent = time.monotonic() + timeout, [stdin]
        while time.monotonic() < deadline and not stopped.is_set():
            with suppress(subprocess.TimeoutExpired):
                output = process.communicate(unsent.pop() if unsent else None, timeout=0.5)
                return Done(process.returncode, *output)
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            for member in [*parent.children(recursive=True), parent]:
                member.kill()
    return Done(-signal.SIGKILL, "", f"It did not finish in {timeout:.0f} s.")
