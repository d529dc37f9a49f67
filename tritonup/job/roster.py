"""The jobs that this computer has on a stack. Each holds a lock, which dies with its process."""

import hashlib
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tritonup.errors import TritonupError
from tritonup.paths import state_dir
from tritonup.stack import Stack

_TICK_SECONDS = 0.2


class Roster:
    """`job_id` is this job's, and names its lease in a cloud too."""

    def __init__(self, stack: Stack) -> None:
        self.job_id = secrets.token_hex(8)
        name = stack.name.rpartition("/")[2]
        self.folder = _folder() / _digest(stack.project.root.resolve() / name)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._own = self._lock_of(self.job_id)
        self._turn = FileLock(self.folder / "turn.lock")
        self.deploying = FileLock(self.folder / "deploying.lock")
        """Held by the job that runs `pulumi up`."""

    def enter(self) -> None:
        self._own.acquire()
        (self.folder / f"{self.job_id}.job").touch()

    def leave(self) -> None:
        """The job then counts as ended, until `forget_ended`."""
        self._own.release(force=True)

    def others(self) -> dict[str, bool]:
        """Whether each of the other jobs still runs, by its id."""
        ids = {path.stem for path in self.folder.glob("*.job")} - {self.job_id}
        return {job_id: self._runs(job_id) for job_id in ids}

    def forget_ended(self) -> None:
        """Once no server has their leases. Their logs go too, but for this job's."""
        for job_id, runs in self.others().items():
            for path in () if runs else self.folder.glob(f"{job_id}.*"):
                path.unlink(missing_ok=True)

    @property
    def log(self) -> Path:
        """What Pulumi printed for this job."""
        return self.folder / f"{self.job_id}.log"

    @contextmanager
    def turn(self, give_up: Callable[[], bool] = lambda: False) -> Iterator[None]:
        """Jobs join and leave one at a time, so that none joins a server that is being deleted."""
        while not self._turn.is_locked and not give_up():
            with suppress(Timeout):
                self._turn.acquire(timeout=_TICK_SECONDS)
        try:
            yield
        finally:
            self._turn.release(force=True)

    def _runs(self, job_id: str) -> bool:
        with suppress(Timeout), self._lock_of(job_id).acquire(blocking=False):
            return False
        return True

    def _lock_of(self, job_id: str) -> FileLock:
        return FileLock(self.folder / f"{job_id}.lock")


@contextmanager
def sole_writer(output: Path | None) -> Iterator[None]:
    """The output's own lock begins with the first row, which is minutes after the renting."""
    if output is None:
        yield
        return
    lock = FileLock(_folder() / f"{_digest(output.resolve())}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise TritonupError(f"Another job is writing {output}. Wait for it to end.") from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()


def _folder() -> Path:
    (folder := state_dir() / "jobs").mkdir(exist_ok=True)
    return folder


def _digest(path: Path) -> str:
    return hashlib.sha256(bytes(path)).hexdigest()[:16]
