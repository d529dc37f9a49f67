"""A job on a target that rents nothing. A file on this computer says that jobs own the server."""

import math
from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Any

from tritonup.errors import DeployError
from tritonup.job.deploy import job_of
from tritonup.job.server import Departure, Fate, JobServer, Standing
from tritonup.ops.report import DeploymentStatus, Health
from tritonup.ops.running import Running
from tritonup.retry import attempts
from tritonup.stack import operations
from tritonup.stack.guarded import GuardedStack

_DESTROY_SECONDS = 900
_HISTORY_PAGE = 10


class UnrentedServer(JobServer):
    def look(self) -> Standing:
        with closing(Running.of(self.stack)) as running:
            if self._is_the_jobs():
                others = self.roster.others()
                return Standing.SHARED if any(others.values()) else Standing.ABANDONED
            status = DeploymentStatus(
                self.stack.name, running.target, Health.READY, address=running.address
            )
            running.observe(status, 0)
        # A host or a cluster that is down may come back, and is then still its owner's.
        dead = status.health == Health.DOWN and self.stack.settings().on_this_computer
        absent = dead or status.health == Health.NOT_DEPLOYED
        return Standing.NO_SERVER if absent else Standing.SERVING

    def join(self) -> Standing:
        standing = self.look()
        if standing == Standing.NO_SERVER:
            self._mark.touch()
        return standing

    def leave(self) -> Departure:
        if not self._is_the_jobs():
            departure = Departure(Fate.SERVING, "The server is not a job's, and goes on serving.")
        elif any(self.roster.others().values()):
            return Departure(Fate.SHARED, "Another job still uses the server, and will stop it.")
        elif self._is_empty():
            departure = Departure(Fate.NONE)
        else:
            self.report("Stopping the server")
            operations.destroy(self.stack, _DESTROY_SECONDS)
            departure = Departure(Fate.DELETED, "The server is stopped.")
        self._mark.unlink(missing_ok=True)
        return departure

    def not_deleted(self, cause: str) -> str:
        return f"The server may still run. {cause}\nRun `pulumi destroy --stack {self.stack.name}`."

    def _is_empty(self) -> bool:
        """What kept `up` from starting, such as a missing passphrase, would stop `destroy` too."""
        stack = GuardedStack(self.stack)
        return stack.state is not None and not stack.parsed_state.resources

    @property
    def _mark(self) -> Path:
        return self.roster.folder / "owned"

    def _is_the_jobs(self) -> bool:
        """A plain `pulumi up` takes the server over."""
        if not self._mark.exists():
            return False
        marked, most = self._mark.stat().st_mtime, _HISTORY_PAGE
        while True:
            entries = self._history(most)
            since = [one for one in entries if _ended(one) >= marked]
            if len(since) < most:
                return all(job_of(one) for one in since if one.get("kind") == "update")
            most *= 4

    def _history(self, most: int) -> list[dict[str, Any]]:
        # A second Ctrl-C reaches this child too.
        for attempt in attempts(DeployError, seconds=None, most=3, pause=0.1):
            with attempt:
                entries = operations.history(self.stack, most)
        return entries


def _ended(operation: dict[str, Any]) -> float:
    end = operation.get("endTime")
    return datetime.fromisoformat(end).timestamp() if end else math.inf
