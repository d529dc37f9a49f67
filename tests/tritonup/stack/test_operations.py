import os
import socket
import sys
import time
from datetime import UTC, datetime

import psutil
import pytest

from tests.support.project import Project
from tritonup.errors import DeployError
from tritonup.stack import Stack, operations

NO_PROCESS = 2**22 + 1  # Above the highest id that Linux gives.
HERE = socket.gethostname()


@pytest.mark.parametrize(
    ("locks", "stale"),
    [
        ([(HERE, NO_PROCESS, 0)], True),
        ([(HERE, os.getpid(), 0)], False),
        ([(HERE, os.getpid(), 5)], True),  # A younger process has its id.
        ([("laptop", NO_PROCESS, 1)], False),
        ([("laptop", 1, 7)], True),
        ([("laptop", 1, 7), (HERE, os.getpid(), 0)], False),
        ([], False),
    ],
)
def test_only_locks_that_no_live_pulumi_can_hold_are_broken(locks, stale):
    message = "error: the stack is currently locked."
    for host, pid, hours in locks:
        since = datetime.fromtimestamp(time.time() - hours * 3600, UTC)
        message += f"\n  file://l.json: created by me@{host} (pid {pid}) at {since:%FT%TZ}"
    assert operations.locks_are_stale(message, time.time()) is stale


def test_another_computers_lock_is_broken_if_its_job_is_known_to_have_died_since():
    since = datetime.now(UTC)
    for host, abandoned, stale in [
        ("laptop", 300, True),
        ("laptop", -5, False),
        (HERE, 300, False),
    ]:
        message = f"created by me@{host} (pid {os.getpid()}) at {since:%FT%TZ}"
        now = since.timestamp()
        assert operations.locks_are_stale(message, now + 600, now + abandoned) is stale


@pytest.mark.integration
def test_a_destroy_that_hangs_is_ended_at_its_deadline(tmp_path, monkeypatch):
    hanging = tmp_path / "pulumi"
    hanging.write_text(f"#!{sys.executable}\nimport time\ntime.sleep(600)\n")
    hanging.chmod(0o755)
    monkeypatch.setattr(operations, "find_pulumi", lambda: hanging)
    with pytest.raises(DeployError, match="did not finish in 2 s"):
        operations.destroy(Stack(Project(tmp_path).files, "do-gpu"), 2)
    running = psutil.process_iter(["cmdline"])
    assert not [one for one in running if str(hanging) in (one.info["cmdline"] or ())]
