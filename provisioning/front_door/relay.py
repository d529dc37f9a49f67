"""The nginx that stands in for Triton on the door, and sends requests on to the GPU."""

import ipaddress
import re
import time
from pathlib import Path

import psutil

from provisioning.front_door import paths, stored, templates
from provisioning.front_door.stored import DoorKeys
from tritonup import commands

_NOWHERE = "127.0.0.1"  # Until the first wake. No request goes there while the door is shut.
_TITLE = "nginx: worker process"


def files(keys: DoorKeys, address: str | None) -> dict[str, str]:
    if not re.fullmatch(r"\w+", keys.api_key, re.ASCII):
        raise ValueError("An API key must be a word.")
    main = templates.render(
        "relay.conf",
        gpu=ipaddress.IPv4Address(address or _NOWHERE),
        key=keys.api_key,
        gpu_grpc_port=paths.GPU_PORT + 1,
        gpu_metrics_port=paths.GPU_PORT + 2,
    )
    parts = {name: templates.render(name) for name in ("gate.conf", "hold.conf")}
    return {**parts, "ca.pem": keys.authority.certificate, "nginx.conf": main}


def point_at(keys: DoorKeys, address: str | None) -> None:
    """Return once new requests would go there. Old workers learn it from the waiting room."""
    folder = Path(paths.RELAY)
    folder.mkdir(exist_ok=True)
    for name, text in files(keys, address).items():
        # Only what differs, so that the keeper starts on a full disk.
        if not (path := folder / name).exists() or path.read_text(encoding="utf-8") != text:
            stored.replace_file(path, text.encode())
    before = _workers()
    restart = ["systemctl", "reload-or-restart", paths.RELAY_UNIT]
    commands.run(restart, doing="reload the relay", timeout=60)
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline and (not (now := _workers()) or now & before):
        time.sleep(0.02)


def _workers() -> set[int]:
    """Those that take new connections."""
    return {
        one.pid
        for one in psutil.process_iter(["username", "cmdline"])
        if one.info["username"] == paths.DOOR_USER
        and " ".join(one.info["cmdline"] or ()).strip() == _TITLE
    }
