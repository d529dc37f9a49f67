"""Fixtures for every test."""

import os

import pytest
from filelock import FileLock

from tests.support.environment import scrubbed


@pytest.fixture(scope="session", autouse=True)
def _no_real_accounts(tmp_path_factory):
    clean = scrubbed() | {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}
    if "PYTEST_XDIST_WORKER" in os.environ:
        # The workers fill the cores, so torch's threads would mostly wait for each other.
        clean.setdefault("OMP_NUM_THREADS", "1")
    with pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - set(clean):
            patch.delenv(name)
        for name, value in clean.items():
            patch.setenv(name, value)
        yield


@pytest.fixture
def much_memory(tmp_path_factory):
    """For a test that takes about 10 GB. Two at once would leave the other workers none."""
    with FileLock(tmp_path_factory.getbasetemp().parent / "much-memory.lock"):
        yield
