"""Arm the guard with which a rented host deletes itself. It needs only systemd and python3."""

import hashlib
import json
import secrets
from dataclasses import asdict
from pathlib import Path

from provisioning import layout
from provisioning.connection import Remote
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.guard import bundle
from tritonup.guard.watchdog import VERSION_1_TARGET, Config

_UNITS = ("tritonup-guard.service", "tritonup-guard.timer")
# The units and the scripts beside this file name these too.
_STAGED = "/opt/tritonup-guard.new"
_CONFIG_FILE = "/opt/tritonup-guard/config.json"
_STATE_FILE = "/var/lib/tritonup-guard/state.json"
METRICS_FILE = layout.GUARD_METRICS


def arm(
    remote: Remote,
    *,
    target: str = VERSION_1_TARGET,
    server_id: int | str = "",
    deployment_id: str,
    token: str,
    api_url: str,
    notify_url: str | None = None,
    droplet_id: int = 0,  # Version 1's name for `server_id`.
) -> None:
    """Install or update the guard. Raises `DeployError` unless it could delete this host."""
    config = _config(
        target, server_id or int(droplet_id), deployment_id, api_url, token, notify_url
    )
    # A folder of its own, since what is left of a killed `up` may be arming too.
    staged = f"{_STAGED}.{secrets.token_hex(4)}"
    remote.write_folder(staged, _files(target) | {"config.json": config})
    script = f"staged={staged}\n{_text('install.sh')}"
    done = remote.run(script, doing="install the cost guard", timeout=360, check=False)
    if done.code != 0:
        raise DeployError(f"Could not install the cost guard:\n{tail(done.stdout + done.stderr)}")


def disarm(remote: Remote) -> None:
    """Remove the guard and its token, if they are there."""
    remote.run(_text("remove.sh"), doing="remove the cost guard", timeout=120)


def digest(target: str = VERSION_1_TARGET) -> str:
    """Changes with anything that `arm` installs, but for its arguments."""
    parts = [*_files(target).values(), _text("install.sh").encode(), _config(target, 0, "", "", "")]
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


def _config(
    target: str,
    server_id: int | str,
    deployment: str,
    url: str,
    token: str,
    notify: str | None = None,
) -> bytes:
    config = Config(
        target=target,
        droplet_id=server_id,
        deployment_id=deployment,
        api_url=url,
        token=token,
        notify_url=notify,
        state_file=_STATE_FILE,
        metrics_url=layout.METRICS_URL,
        inference_address=f"{layout.KEY_SOURCES} {layout.INFERENCE_SOURCE}",
        # Arming is a deployment step, and until the next one the only sign of life.
        activity_files=[layout.ACTIVITY_FILE, _CONFIG_FILE],
        metrics_file=METRICS_FILE,
    )
    return json.dumps(asdict(config)).encode()


def _files(target: str) -> dict[str, bytes]:
    return {"guard.pyz": bundle.watchdog(target)} | {unit: _text(unit).encode() for unit in _UNITS}


def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")
