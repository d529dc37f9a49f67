import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from tritonup.garbage import collect_rarely

pytest_plugins = ["tests.support.fixtures", "tests.rig.fixtures"]

collect_rarely()

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)

# On a new machine each of these fills another cache, so that no worker waits for another's.
_FIRST = (
    *("test_installation.py", "kubernetes/test_lifecycle.py"),
    *("backends/test_tensor_backends.py", "app/test_scripts.py"),
)
# Files that take minutes. One that started last would leave the other workers waiting.
_LONGEST = (
    *("test_bench_and_tune.py", "test_droplet.py", "test_droplets.py", "test_example_models.py"),
    *("test_guides.py", "test_lifecycle.py", "test_on_a_droplet.py", "test_on_hosts.py"),
    *("test_secrets_in_messages.py", "test_ssh.py", "test_updates.py", "test_upgrade.py"),
)


def pytest_addoption(parser):
    parser.addoption(
        "--reverse",
        action="store_true",
        help="run each file's tests last to first, to show that none needs the one before it",
    )


def pytest_collection_modifyitems(config, items):
    """The longest files early, then the other slow ones."""
    if config.getoption("reverse"):
        items.reverse()
    slow = {item.path for item in items if item.get_closest_marker("integration")}

    def rank(item):
        path = item.path
        return not any(map(path.match, _FIRST)), path not in slow, path.name not in _LONGEST

    items.sort(key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has everything that a test can need, so a skip there hides a broken set-up."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Skipped under CI=true: {report.longrepr}"
    return report
