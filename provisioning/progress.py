"""Tell the user, and the cost guard on the host, that a deployment is under way."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from provisioning.remote import Remote
from tritonup.errors import DeployError
from tritonup.phases import Phase
from tritonup.progress import OnProgress

_BEAT_SECONDS = 15
# After 30 seconds, a minute and then every two, since each report stays in a piped log.
_FIRST_REPORTS, _BEATS_PER_REPORT = (2, 4), 8


class StepReporter:
    """The steps of one deployment, of which several may run at once."""

    def __init__(self, remote: Remote, report: OnProgress) -> None:
        self._remote = remote
        self.report = report
        self._spans: list[Phase] = []
        self._beating = threading.Lock()

    @property
    def phases(self) -> list[Phase]:
        """Each from the start of its first step to the end of its last."""
        found: dict[str, Phase] = {}
        for span in sorted(self._spans, key=lambda span: span.start):
            first = found.get(span.name, span)
            found[span.name] = Phase(span.name, first.start, max(first.end, span.end))
        return list(found.values())

    @contextmanager
    def step(self, title: str, *, quiet: bool = False, phase: str = "") -> Iterator[None]:
        """Announce a step unless it is `quiet`, and show signs of life until it ends."""
        if not quiet:
            self.report(title)
        ended = threading.Event()
        threading.Thread(target=self._beat, args=(title, ended), daemon=True).start()
        try:
            with self.timed(phase):
                yield
        finally:
            ended.set()

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Count the block as a part of `phase`, if that is not empty."""
        start = time.time()
        yield
        if phase:
            self._spans.append(Phase(phase, start, time.time()))

    def _beat(self, title: str, ended: threading.Event) -> None:
        start, beats = time.monotonic(), 0
        while not ended.wait(_BEAT_SECONDS):
            beats += 1
            if beats in _FIRST_REPORTS or beats % _BEATS_PER_REPORT == 0:
                minutes, seconds = divmod(int(time.monotonic() - start), 60)
                self.report(f"{title} ({minutes}:{seconds:02})")
            # Any command of a deployment tells the host that it lives.
            # If the link is at fault, the step itself fails with a better message.
            with self._beating, suppress(DeployError):
                self._remote.run("true", doing="note the activity")
