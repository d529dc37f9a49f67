"""All that a release offered to code, scripts and stack files is still there."""

import shutil

import pytest

from tests.compat.breaks import breaks, call_breaks
from tests.compat.releases import RELEASES, code_of, record_file, record_of, surface_of
from tests.compat.surface import PACKAGES
from tests.rig.cache import RigError
from tests.support.environment import CHECKOUT

FIRST = "ee3d050"


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_that_was_released_is_gone(release):
    today = surface_of(CHECKOUT, record=record_file(release))
    assert breaks(record_of(release), today) == []


def test_damage_to_the_code_is_found_and_a_move_behind_an_alias_is_not(tmp_path):
    for package in PACKAGES:
        shutil.copytree(code_of(FIRST) / package, tmp_path / package)

    def edit(path, old, new):
        text = (tmp_path / path).read_text()
        assert old in text
        (tmp_path / path).write_text(text.replace(old, new))

    (tmp_path / "tritonup/local/support.py").rename(tmp_path / "tritonup/moved.py")
    with (tmp_path / "tritonup/local/__init__.py").open("a") as file:
        file.write("import sys, tritonup.moved as support\n")
        file.write("sys.modules['tritonup.local.support'] = support\n")
    (tmp_path / "tritonup_cli/quickstart.py").unlink()
    edit("infra/program.py", "def stack_settings(", "def read_settings(")
    edit("infra/program.py", 'name: str = "triton"', "name: str")
    edit("tritonup/backends/served/vllm/llama.py", "class Llama", "class Alpaca")
    edit("tritonup/backends/served/vllm/network.py", "import Llama", "import Alpaca as Llama")
    edit("tritonup_cli/main.py", '"reap", "alerts"', '"reap"')
    edit("tritonup_cli/logs.py", '"--follow"', '"--tail"')
    edit("tritonup/settings/ssh.py", "    ssh_port:", "    login_port:")
    edit("infra/local.py", "class ClaimProvider(", "class LockProvider(")
    with (tmp_path / "infra/local.py").open("a") as file:
        file.write("ClaimProvider = LockProvider\n")

    found = breaks(record_of(FIRST), surface_of(tmp_path, record=record_file(FIRST)))

    assert {
        "module tritonup_cli.quickstart is gone",
        "infra.program:stack_settings is gone",
        "infra.program:deploy now requires name",
        "tritonup.backends.served.vllm.llama:Llama is gone",
        "command alerts is gone",
        "command logs: --follow was optional, takes nothing, and is gone",
        "target ssh: sshPort was optional, and is gone",
        "provider infra.local:ClaimProvider has moved",
    } <= set(found)
    assert not [problem for problem in found if "local.support" in problem]


@pytest.mark.parametrize(
    ("before", "now", "problem"),
    [
        ("(a, b)", "(a)", "lost the parameter b"),
        ("(a, *, b=)", "(a, *, c=)", "lost the parameter b"),
        ("(a, b)", "(b, a)", "no longer takes a in position 1"),
        ("(a, b=)", "(a, c=, b=)", "no longer takes b in position 2"),
        ("(a, b=)", "(a, *, b=)", "no longer takes b in position 2"),
        ("(a)", "(a, /)", "lost the parameter a"),
        ("(a, /)", "()", "no longer takes a in position 1"),
        ("(a)", "(a, b)", "now requires b"),
        ("(a)", "(a, *, b)", "now requires b"),
        ("(a=)", "(a)", "now requires a"),
        ("(*rest)", "(a=, *rest)", "no longer takes the same *args"),
        ("(**more)", "()", "no longer takes **kwargs"),
        ("()", None, "can no longer be called"),
    ],
)
def test_a_call_that_would_fail_is_a_break(before, now, problem):
    assert problem in call_breaks(before, now)


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ("(a)", "(a=, b=, *rest, c=, **more)"),
        ("(*, a, b)", "(b, a)"),
        ("(a, /)", "(b)"),
        ("(*rest, **more)", "(*args, a=, **kwargs)"),
    ],
)
def test_taking_more_is_no_break(before, now):
    assert call_breaks(before, now) == []


def test_a_clone_without_the_release_is_told_how_to_get_it():
    with pytest.raises(RigError, match="git fetch --unshallow"):
        code_of("0000000")
