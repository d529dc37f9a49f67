"""The smoke test spends money, so it exists only for `pytest -m live`, and only for the targets
that the caller has set up."""

import os

import pytest

from tests.live.purse import Purse
from tests.live.targets import TARGETS

# Taken at collection, before the credentials are dropped for every other test.
_CALLERS_ENVIRONMENT = dict(os.environ)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    live = [item for item in items if item.get_closest_marker("live")]
    chosen = []
    if config.option.markexpr.strip() == "live":
        chosen = [item for item in live if item.callspec.params["target"].is_set_up()]
        if not chosen:
            ways = "".join(f"\n  {target.name}: {target.needs}" for target in TARGETS)
            raise pytest.UsageError(f"No target is set up for the smoke test.{ways}")
    if left_out := [item for item in live if item not in chosen]:
        items[:] = [item for item in items if item not in left_out]
        config.hook.pytest_deselected(items=left_out)


@pytest.fixture(scope="session")
def purse():
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.fail("The targets share one budget, so they take turns. Leave out -n.", False)
    return Purse()


@pytest.fixture
def real_accounts(monkeypatch):
    """The caller's own credentials, for this test alone."""
    for name in set(os.environ) - set(_CALLERS_ENVIRONMENT):
        if not name.startswith("PYTEST_"):
            monkeypatch.delenv(name)
    for name, value in _CALLERS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
