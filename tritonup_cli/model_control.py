"""Reach the model control of a stack's Triton, which its clients cannot."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from provisioning import layout
from provisioning.connection import Remote
from tritonup.local.server import LocalServer
from tritonup.rollout.control import GrpcControl
from tritonup.settings.base import ServerSettings
from tritonup.tune.live import Files, LocalFiles
from tritonup_cli.hosts import triton_ports
from tritonup_cli.stack import Stack


@contextmanager
def model_control(stack: Stack, outputs: Mapping[str, Any]) -> Iterator[tuple[GrpcControl, Files]]:
    """For a stack on this computer or on a host."""
    settings = stack.settings()
    assert isinstance(settings, ServerSettings)
    seconds = settings.load_timeout.total_seconds()
    if settings.target == "local":
        server = LocalServer(Path(outputs["logFile"]).parent.name)
        with GrpcControl(outputs["grpcUrl"], load_seconds=seconds) as control:
            yield control, LocalFiles(server)
        return
    with (
        triton_ports(stack, outputs) as triton,
        GrpcControl(triton.grpc_url, load_seconds=seconds) as control,
    ):
        yield control, _HostFiles(triton.remote)


class _HostFiles:
    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._path = shlex.quote(layout.UNSETTLED)

    def claim(self) -> bool:
        return self._yes(f"(set -o noclobber; : > {self._path}) 2>/dev/null")

    def held(self) -> bool:
        # A load is no inference, and the cost guard must not take a long one for idleness.
        return self._yes(f"touch {shlex.quote(layout.ACTIVITY_FILE)} && test -e {self._path}")

    def release(self) -> None:
        self._remote.run(f"rm -f {self._path}", doing="mark the server as settled")

    def renew(self, model: str) -> None:
        folder = shlex.quote(f"{layout.MODELS}/live/{model}")
        self._remote.run(f"touch --no-create {folder}/*/", doing=f"have Triton read {model} again")

    def _yes(self, test: str) -> bool:
        script = f"if {test}; then echo yes; fi"
        return "yes" in self._remote.run(script, doing="mark the server as being tuned").stdout
