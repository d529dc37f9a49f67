"""A job's hold on a server. Once no lease is live, the guard deletes a server that jobs rented."""

import os
import re
from collections.abc import Mapping

from tritonup.guard.errors import GuardError
from tritonup.guard.ledger import ID_PATTERN

SECONDS = 300
JOB_VARIABLE = "TRITONUP_JOB"
"""Tells `pulumi up` that the job with this id is renting."""

Leases = Mapping[str, int]
"""When each job's lease ends, by the job's id."""


def job_in_environment() -> str | None:
    job = os.environ.get(JOB_VARIABLE) or None
    if job and not re.fullmatch(ID_PATTERN, job):
        raise GuardError(f"{JOB_VARIABLE} is for `tritonup run` to set. Unset it, and try again.")
    return job


def live(leases: Leases, now: float) -> dict[str, int]:
    return {job: ends for job, ends in leases.items() if ends > now}
