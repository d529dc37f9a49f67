"""A job that processes a file, and its closing report."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from tritonup.bulk import FileCheck, Options, RowCounts, infer_file
from tritonup.bulk.checking import UnservedClient
from tritonup.client import Client
from tritonup.errors import TritonupError
from tritonup.job.job import Ending, Job
from tritonup.phases import Phase, phases_of

OnRows = Callable[[RowCounts], None]


@dataclass(frozen=True)
class Processed:
    """`rows` includes those that earlier runs wrote."""

    rows: RowCounts
    ending: Ending
    start_up: Phase | None = None
    """From the start of `pulumi up` to the first row, if the job brought the stack up."""
    phases: tuple[Phase, ...] = ()
    """The parts of `start_up`, some of which run at once."""

    @property
    def written(self) -> int:
        return self.rows.done - self.rows.resumed

    @property
    def usd_per_thousand(self) -> float | None:
        usd = self.ending.departure.usd
        return usd / self.written * 1000 if usd is not None and self.written else None


def process(
    job: Job,
    input: Path,
    output: Path,
    options: Options,
    check: FileCheck,
    progress: Callable[[], AbstractContextManager[OnRows]] = lambda: nullcontext(lambda rows: None),
) -> Processed:
    """Write a record for each row that `output` lacks. `check` is `check_file`'s result.

    `progress` is entered for as long as rows are sent, and gives the function that is told of them.
    """
    last = RowCounts(total=check.total, done=check.done, failed=check.failed, resumed=check.done)
    first_row: float | None = None

    def note(show: OnRows, now: RowCounts) -> None:
        nonlocal last, first_row
        last = replace(now, resumed=check.done)
        job.rows, job.tokens = now.done - check.done, now.tokens
        if first_row is None and now.done > check.done:
            first_row = time.time()
        if now.waiting:
            job.require_server()
        show(now)

    def work(client: Client) -> None:
        with progress() as show:
            tell = partial(note, show)
            infer_file(client, job.model.name, input, output, options, on_progress=tell)

    if not check.to_send:
        work(UnservedClient(job.model.signature, job.model.release))
        return Processed(last, job.without_server())
    ending = job.run(work)
    if job.deployed_from is None or first_row is None:
        return Processed(last, ending)
    start_up = Phase("start-up", job.deployed_from, first_row)
    return Processed(last, ending, start_up, _parts(job, start_up))


def _parts(job: Job, whole: Phase) -> tuple[Phase, ...]:
    with suppress(TritonupError):
        if own := [phase for phase in phases_of(job.stack) if phase.start >= whole.start]:
            renting = Phase("renting", whole.start, own[0].start)
            return (renting, *own, Phase("first row", max(one.end for one in own), whole.end))
    return ()
