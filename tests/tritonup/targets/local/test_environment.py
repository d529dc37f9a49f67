"""Real pip, on tiny wheels: what a changed set of requirements shares with the one before."""

import shutil
import subprocess

import pytest

from tests.support.wheels import use_only, write_wheel
from tritonup.progress import silent
from tritonup.targets.local.environment import ensure_environment
from tritonup.targets.local.interpreter import find_interpreter

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def interpreter():
    return find_interpreter(silent)


@pytest.fixture
def build(interpreter, tmp_path, monkeypatch):
    write_wheel(tmp_path, "numpy", "1.26.4")
    write_wheel(tmp_path, "torch", "2.13.0", requires=["cuda"])
    write_wheel(tmp_path, "cuda")
    write_wheel(tmp_path, "old", requires=["only_for_old"])
    write_wheel(tmp_path, "only_for_old")
    write_wheel(tmp_path, "new")
    use_only(tmp_path, monkeypatch)
    return lambda *lines, report=silent: ensure_environment(interpreter, lines, report)


def module(environment, name):
    return next(environment.glob(f"lib/*/site-packages/{name}/__init__.py"))


def contents(environment):
    """Every file but pip's and tritonup's notes on how it came there."""
    notes = ("RECORD", "REQUESTED", "installed.json")
    files = (p for p in environment.rglob("*") if p.is_file() and not p.is_symlink())
    kept = (path for path in files if path.name not in notes and path.suffix != ".pyc")
    return {str(p.relative_to(environment)): (p.read_bytes(), p.stat().st_mode) for p in kept}


def test_a_changed_requirement_shares_torch_and_equals_a_fresh_install(build, tmp_path):
    first, said = build("torch", "old"), []
    before = contents(first)

    second = build("torch", "new", report=said.append)

    assert module(second, "torch").samefile(module(first, "torch"))
    assert said[-1] == "Reusing 3 of 4 packages from earlier installs"
    assert contents(first) == before and build("torch", "old") == first
    shutil.rmtree(first)
    assert subprocess.check_output([second / "bin/torch"], text=True) == f"2.13.0 {second}\n"
    shared = contents(second)
    shutil.rmtree(tmp_path / "cache")
    assert contents(build("torch", "new")) == shared


def test_only_the_same_wheel_with_its_files_unchanged_is_shared(build, tmp_path):
    write_wheel(tmp_path, "rival", files={"new/__init__.py": "rival's"}, requires=["new"])
    first = build("torch", "rival")
    assert module(first, "new").read_text() == "rival's"
    module(first, "numpy").write_text("edited")
    write_wheel(tmp_path, "cuda", files={"cuda/__init__.py": "another build"})

    second = build("torch", "new")

    assert module(second, "torch").samefile(module(first, "torch"))
    assert module(second, "cuda").read_text() == "another build"
    assert "def main" in module(second, "numpy").read_text()
    assert "def main" in module(second, "new").read_text()
    assert module(first, "numpy").read_text() == "edited"


@pytest.mark.exhaustive
def test_a_package_that_needs_another_torch_gets_it_without_the_old_ones_needs(build, tmp_path):
    write_wheel(tmp_path, "torch", "2.9.0")
    write_wheel(tmp_path, "vision", requires=["torch==2.9.0"])
    first = build("torch")

    second = build("torch", "vision")
    third = build("vision", "new")

    assert "2.9.0" in module(second, "torch").read_text()
    assert not list(second.glob("lib/*/site-packages/cuda*"))
    assert module(third, "torch").samefile(module(second, "torch"))
    assert "2.13.0" in module(first, "torch").read_text()


@pytest.mark.exhaustive
def test_an_environment_of_an_earlier_tritonup_stays_in_use(build):
    first, said = build("torch"), []
    (first / "installed.json").unlink()

    assert build("torch", report=said.append) == first and not said
    assert module(build("torch", "new"), "torch").exists()
