"""An old import path gives the very object that the new one gives."""

import importlib
import subprocess
import sys

import pytest

from tests.compat.releases import RELEASES, record_of
from tests.support.environment import CHECKOUT
from tests.tritonup.guard.support import deploy
from tritonup._moved import MOVED
from tritonup.guard.servers import RentedServer
from tritonup.targets.kubernetes.running import ClusterRunning


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize(
    ("statement", "new"),
    [
        ("import tritonup.local.ports; old = tritonup.local.ports", "tritonup.targets.local.ports"),
        ("from tritonup.local import shelf as old", "tritonup.targets.local.model_store"),
        ("from provisioning import listing as old", "provisioning.key_values"),
        (
            "from tritonup.guard.digitalocean import Api as old",
            "tritonup.targets.digitalocean.api:DigitalOceanApi",
        ),
    ],
)
def test_an_old_path_works_as_a_programs_first_import(statement, new):
    done = python("-c", f"{statement}\nimport pkgutil; print(old is pkgutil.resolve_name({new!r}))")
    assert done.stdout == "True\n", done.stderr


def test_an_old_module_still_runs_as_a_script_with_nothing_installed():
    done = python("-S", "-m", "tritonup.local.support")
    assert (done.returncode, done.stderr) == (0, "")


def test_what_never_existed_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tritonup.local.nothing")
    assert not hasattr(importlib.import_module("tritonup.progress"), "Nothing")


def test_the_table_lists_only_what_was_released():
    released = set()
    for release in RELEASES:
        for module, names in record_of(release)["modules"].items():
            today = ""
            for part in module.split("."):
                released.add(today := f"{today}.{part}".lstrip("."))
                today = MOVED.get(today, today)
            released |= {f"{today}:{name}" for name in names}
    assert MOVED.keys() - released == set()


def test_version_1s_ways_to_a_deployment_still_work(digitalocean):
    old = importlib.import_module("tritonup.guard.servers")
    number, _ = deploy(digitalocean, budget_usd=14)
    api = importlib.import_module("tritonup.guard.digitalocean").Api(
        digitalocean.token, digitalocean.url
    )
    [server] = old.find(api)
    assert isinstance(server, old.DropletServer)
    assert (old.Server, server.name) == (RentedServer, f"droplet {number}")
    deployment = importlib.import_module("tritonup_cli.ops.deployment").Deployment
    assert isinstance(deployment(None, "kubernetes", {}), ClusterRunning)
