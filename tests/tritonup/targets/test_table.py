"""Every target in the table has one shape, and the shared code names none of them."""

import ast
import subprocess
import sys
from pkgutil import resolve_name

import pytest

from infra.deployment import Deployment
from tests.compat.releases import RELEASES, record_of
from tests.support.environment import CHECKOUT
from tritonup.guard.servers import CloudAccount
from tritonup.ops.running import Running
from tritonup.settings import Settings
from tritonup.targets import CLOUDS, TARGETS, Feature, target_of

each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
# `local` is the stack that `make up` makes. The others keep version 1 working.
MAY_NAME_ONE = {
    "tritonup_cli/quickstart.py": {"local"},
    "tritonup_cli/setup.py": {"local"},
    "tritonup_cli/doctor.py": {"local"},
    "tritonup_cli/checkup/computer.py": {"local"},
    "tritonup/stack/__init__.py": {"local"},
    "tritonup/guard/watchdog.py": {"digitalocean"},
    "tritonup_cli/_version1.py": {"digitalocean", "aws"},
}


@each_target
def test_each_part_that_a_target_names_exists(target):
    assert issubclass(resolve_name(target.component), Deployment)
    assert issubclass(resolve_name(target.running), Running)
    assert issubclass(settings := resolve_name(target.settings), Settings)
    assert settings.model_fields["target"].default == target.name
    assert all(callable(resolve_name(n)) for n in (target.profile, target.doctor, target.client))
    if target.cloud:
        assert issubclass(resolve_name(target.cloud.account), CloudAccount)


@each_target
def test_a_target_has_what_it_does_not_say_it_lacks(target):
    running = resolve_name(target.running)
    assert running.logs is not Running.logs
    assert (running.control is Running.control) == (Feature.TUNE in target.lacks)
    assert (target.cloud is None) == (Feature.GUARD in target.lacks)


@pytest.mark.parametrize("release", RELEASES)
def test_each_released_stack_is_recognised(release):
    recorded = record_of(release)["outputs"]
    assert recorded
    for name, outputs in recorded.items():
        assert target_of(outputs).name == name


def test_of_two_targets_outputs_the_one_that_bills_counts():
    assert target_of({"logFile": "triton.log", "endpointName": "one"}).name == "sagemaker"


def test_shared_code_compares_nothing_with_a_targets_name_or_telling_output():
    words = {*TARGETS, *CLOUDS, *(c.server_output for c in CLOUDS.values())}
    words = (words - {"ssh"}) | {"kubeContext", "logFile"}  # `ssh` is a program too.
    found = {}
    for package in ("tritonup", "tritonup_cli", "provisioning"):
        for path in (CHECKOUT / package).rglob("*.py"):
            if not path.is_relative_to(CHECKOUT / "tritonup/targets"):
                nodes = ast.walk(ast.parse(path.read_bytes()))
                if named := words & {one.value for one in nodes if isinstance(one, ast.Constant)}:
                    found[path.relative_to(CHECKOUT).as_posix()] = named
    assert found == MAY_NAME_ONE


def test_the_table_needs_nothing_installed():
    command = [sys.executable, "-S", "-c", "from tritonup.targets import TARGETS; print(*TARGETS)"]
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=60)
    assert done.stdout.split() == list(TARGETS), done.stderr
