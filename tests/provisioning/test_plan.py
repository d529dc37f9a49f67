from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from provisioning.facts import Disk, Facts, parse_facts
from provisioning.plan import (
    DockerRunning,
    DriverHeld,
    Installed,
    Needs,
    NginxDisabled,
    NginxMasked,
    RuntimeRegistered,
    ToolkitSourceAdded,
    plan,
)
from tritonup.errors import DeployError
from tritonup.images import STANDARD

GB = 10**9
DRIVER = ("nvidia-driver-580",)
DOCKER = ("docker", "docker.service", "running-docker", "image")
MIRROR = "https://mirror.example/toolkit"
READY = Facts(
    system="Ubuntu 24.04",
    has=frozenset(
        {*DOCKER, "apt-get", "systemd", "ca-certificates", "curl", "nginx", "python3", "rsync"}
        | {"nvidia-smi", "nvidia-container-runtime"}
    ),
    image_disk=Disk("a", 100 * GB),
    release_disk=Disk("a", 100 * GB),
    driver="580.95.05",
    driver_packages=DRIVER,
    runtimes=frozenset({"runc", "nvidia"}),
)
NEEDS = Needs(STANDARD.name, True, False, 8000, MIRROR, {"ab" * 32: 10 * GB})
TOOLKIT = Installed(("nvidia-container-toolkit",), DRIVER)


def host(*lacks, also=(), **changes):
    return replace(READY, has=READY.has - set(lacks) | set(also), **changes)


def disks(image, release, *, shared=True):
    return {
        "image_disk": Disk("a", image * GB),
        "release_disk": Disk("a" if shared else "b", release * GB),
    }


BARE = host(*DOCKER, "curl", "nginx", "rsync", "nvidia-container-runtime", runtimes=frozenset())
BASICS = [
    NginxMasked(),
    Installed(("curl", "docker.io", "nginx", "rsync"), DRIVER),
    NginxDisabled(),
    DockerRunning(),
]
PLANS = {
    "a ready host": (READY, {}, []),
    "a bare host": (BARE, {}, [*BASICS, ToolkitSourceAdded(MIRROR), TOOLKIT, RuntimeRegistered()]),
    "a bare host on the CPU": (replace(BARE, driver=None), {"gpu": False}, BASICS),
    "only rsync missing": (host("rsync"), {}, [Installed(("rsync",), DRIVER)]),
    "Docker stopped": (host("running-docker", "image", **disks(1, 1)), {}, [DockerRunning()]),
    "toolkit unknown to Docker": (host(runtimes=frozenset({"runc"})), {}, [RuntimeRegistered()]),
    "the user's own toolkit source": (
        host("nvidia-container-runtime", has_toolkit_source=True),
        {},
        [TOOLKIT],
    ),
    "nginx's install interrupted": (host(also=["masked-nginx"]), {}, [NginxDisabled()]),
    "a rented host": (READY, {"rented": True}, [DriverHeld(DRIVER)]),
    "a rented host, held": (host(held_packages=frozenset(DRIVER)), {"rented": True}, []),
    "an older image for an older driver": (
        host(driver="535.183.01"),
        {"image": "nvcr.io/nvidia/tritonserver:24.09-py3"},
        [],
    ),
    "an image whose name tells nothing": (host(driver="470.1"), {"image": "mine:1"}, []),
    "the image already pulled": (host(**disks(11, 11)), {}, []),
    "a full disk that has the files": (host(files=frozenset({"ab" * 8}), **disks(0, 0)), {}, []),
    "two disks that each suffice": (host("image", **disks(45, 45, shared=False)), {}, []),
    "a port next to ours taken": (host(taken_ports=frozenset({22, 7999, 8003})), {}, []),
}
REFUSALS = {
    "no apt": (host("apt-get", system="Fedora 41"), {}, "runs Fedora 41.*Ubuntu or Debian"),
    "no systemd": (host("systemd"), {}, "booted by systemd"),
    "Docker's snap": (host("docker.service"), {}, "snap"),
    "no driver": (host("nvidia-smi", driver=None), {}, "no `nvidia-smi`.*gpu false"),
    "no driver, rented": (host(driver=None), {"rented": True}, "pulumi destroy"),
    "no GPU": (host(driver=None, driver_error="No devices were found"), {}, "No devices were"),
    "a driver upgraded under load": (
        host(driver=None, driver_error="Driver/library version mismatch"),
        {},
        "Reboot",
    ),
    "an old driver": (host(driver="575.57.08"), {}, "575.57.08.*needs 580"),
    "one disk for both": (host("image", **disks(45, 45)), {}, "45.0 GB.*50.5 GB.*image.*models"),
    "no room for the image": (
        host("image", **disks(30, 99, shared=False)),
        {},
        "40.0 GB for the i",
    ),
    "no room for the models": (host(**disks(99, 9, shared=False)), {}, "10.5 GB for the models"),
    "the metrics port taken": (host(taken_ports=frozenset({8002})), {}, "port 8002.*set port"),
    "Triton's port taken": (host(taken_ports=frozenset({28001})), {}, "port 28001"),
}


@pytest.mark.parametrize(("facts", "needs", "steps"), PLANS.values(), ids=PLANS)
def test_the_plan_holds_only_what_is_missing(facts, needs, steps):
    assert plan(facts, replace(NEEDS, **needs)) == steps


@pytest.mark.parametrize(("facts", "needs", "message"), REFUSALS.values(), ids=REFUSALS)
def test_a_host_that_cannot_serve_is_refused_with_the_cause(facts, needs, message):
    with pytest.raises(DeployError, match=message):
        plan(facts, replace(NEEDS, **needs))


def test_facts_are_read_past_a_greeting():
    facts = parse_facts(
        "Welcome to the lab!\nsystem=Ubuntu 24.04 LTS\nhas=docker\n"
        "driver=580.95.05\ndriver=580.95.05\n"
        "package=ii  libnvidia-compute-580:amd64 580.95.05-0ubuntu1\n"
        "package=hi  nvidia-driver-580 580.95.05-0ubuntu1\n"
        "package=rc  nvidia-utils-580 580.95.05-0ubuntu1\n"
        "package=ii  nvidia-container-toolkit 1.19.1-1\npackage=un  nvidia-smi \n"
        "image_disk=2049 10 4096\nlistening=0016\nlistening=1F40\nown_port=8000\n"
    )
    assert (facts.system, facts.driver) == ("Ubuntu 24.04 LTS", "580.95.05")
    assert facts.driver_packages == ("libnvidia-compute-580:amd64", "nvidia-driver-580")
    assert facts.held_packages == {"nvidia-driver-580"}
    assert (facts.image_disk, facts.taken_ports) == (Disk("2049", 40960), {22})


@given(st.lists(st.tuples(st.sampled_from(["", "driver=", "package=", "system="]), st.text())))
def test_any_text_from_the_hosts_tools_is_refused_in_words(lines):
    facts = parse_facts("\n".join(name + text for name, text in lines))
    with pytest.raises(DeployError, match="Ubuntu or Debian"):
        plan(facts, NEEDS)
