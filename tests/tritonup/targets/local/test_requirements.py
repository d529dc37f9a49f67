import pytest

from tritonup import computer
from tritonup.errors import DeployError
from tritonup.targets.local.environment import plan_environment


@pytest.mark.parametrize(
    ("system", "machine", "libc", "obstacle"),
    [
        ("Linux", "x86_64", ("glibc", "2.35"), None),
        ("Linux", "aarch64", ("glibc", "2.100"), None),
        ("Linux", "x86_64", ("glibc", "2.31"), "Linux with glibc 2.31"),
        ("Linux", "x86_64", ("", ""), "Linux without glibc"),
        ("Linux", "ppc64le", ("glibc", "2.36"), "Linux on ppc64le"),
        ("Darwin", "arm64", ("", ""), "macOS"),
    ],
)
def test_the_wheel_needs_a_recent_linux(system, machine, libc, obstacle):
    assert computer.obstacle(system, machine, libc) == obstacle


def test_a_mac_is_told_which_targets_work_there(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(DeployError, match=r"(?s)this is macOS.*digitalocean.*sagemaker.*ssh"):
        computer.require_support()


def test_the_order_of_requirements_makes_no_new_environment():
    assert plan_environment(["b", "a", "a"]) == plan_environment(["a", "b", "numpy"])


def test_the_preferred_torch_gives_way_to_a_model_that_wants_another():
    assert "torch==2.13.0" in plan_environment(["torch>=2.1"])[1]
    assert plan_environment(["Torch==2.9.1"])[1] == ["numpy<2"]


@pytest.mark.parametrize("line", ["numpy>=2", "numpy==2.1.0", "numpy~=2.0"])
def test_a_demand_for_numpy_2_is_refused_with_the_reason(line):
    with pytest.raises(DeployError, match="only with NumPy 1"):
        plan_environment([line])


@pytest.mark.parametrize("line", ["numpy<2", "numpy==1.26.2", "numpy>=2; python_version<'3'"])
def test_a_demand_that_numpy_1_meets_is_kept(line):
    assert line in plan_environment([line])[0]
