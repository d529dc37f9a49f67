"""What the commands do with a Triton on this computer."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tritonup.ops import log_file, triton_status
from tritonup.ops.report import DeploymentStatus, Health
from tritonup.ops.running import LogSource, Running
from tritonup.progress import OnProgress
from tritonup.rollout.control import Control
from tritonup.targets.local.model_store import LocalModelStore
from tritonup.targets.local.runtime import has_gpu
from tritonup.targets.local.server import LocalServer
from tritonup.tune import TuneError


class LocalRunning(Running):
    def observe(self, status: DeploymentStatus, interval: float) -> None:
        super().observe(status, interval)
        if status.health == Health.UNREACHABLE:
            status.health = Health.DOWN
        elif status.address:
            dead = self._server.dead_models(urlsplit(status.address).port or 80)
            triton_status.note_dead(status, dead, "`pulumi up` restarts Triton.")

    def logs(
        self, source: LogSource, *, lines: int, follow: bool, report: OnProgress
    ) -> Iterator[str]:
        path = Path(self.require("logFile"))
        if source == LogSource.OPENAI and not (path := self._server.front.log).exists():
            self.require_front()
        return log_file.log_lines(path, lines=lines, follow=follow)

    @contextmanager
    def control(self) -> Iterator[tuple[Control, "LocalFiles"]]:
        with self.grpc(self.outputs["grpcUrl"]) as control:
            yield control, LocalFiles(self._server)

    def hardware(self) -> str:
        cores = f"{os.cpu_count()} CPU cores"
        return f"this computer, with {cores} and {'an' if has_gpu() else 'no'} NVIDIA GPU"

    @property
    def _server(self) -> LocalServer:
        return LocalServer(Path(self.require("logFile")).parent.name)


class LocalFiles:
    """The `Files` of a local server."""

    def __init__(self, server: LocalServer) -> None:
        self._path, self._live = server.unsettled, LocalModelStore(server.folder).live

    def claim(self) -> bool:
        try:
            self._path.touch(exist_ok=False)
        except FileExistsError:
            return False
        except OSError as error:
            raise TuneError(
                f"Cannot write {self._path}: {error.strerror}. Run tune as the user who ran "
                "`pulumi up`, on the same computer."
            ) from None
        return True

    def held(self) -> bool:
        return self._path.exists()

    def release(self) -> None:
        self._path.unlink(missing_ok=True)

    def renew(self, model: str) -> None:
        for version in (self._live / model).glob("*/"):
            os.utime(version)
