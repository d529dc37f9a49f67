"""Reading a stack at the moment when an update saves it, through the real Pulumi CLI."""

import os
import subprocess

import pytest

from infra.state import ask_pulumi
from tests.support.project import Project
from tritonup.errors import DeployError
from tritonup.stack import Stack

pytestmark = pytest.mark.integration

READERS = {
    "the program": lambda: ask_pulumi("stack", "export", "--stack", "busy"),
    "a command": lambda: Stack.find("busy").pulumi("stack", "export", doing="read it"),
    "the selected stack": lambda: Stack.find(None).name,
}


@pytest.fixture
def attrs(tmp_path, monkeypatch):
    """The file that Pulumi empties for a moment at each save of the stack `busy`."""
    project = Project(tmp_path)
    project.run("pulumi", "stack", "init", "busy")
    monkeypatch.setattr(os, "environ", project.env)
    monkeypatch.chdir(project.path)
    (file,) = (tmp_path / "backend").rglob("busy.json.attrs")
    return file


def watch_runs(monkeypatch, after_each):
    codes, real = [], subprocess.run

    def run(*arguments, env=None, **options):
        done = real(*arguments, env=env or os.environ, **options)
        codes.append(done.returncode)
        after_each()
        return done

    monkeypatch.setattr(subprocess, "run", run)
    return codes


@pytest.mark.parametrize("reader", READERS)
def test_a_read_that_meets_a_save_is_repeated(attrs, monkeypatch, reader):
    whole = attrs.read_bytes()
    codes = watch_runs(monkeypatch, lambda: attrs.write_bytes(whole))
    expected = READERS[reader]()
    attrs.write_bytes(b"")

    assert READERS[reader]() == expected
    assert [bool(code) for code in codes] == [False, True, False]


def test_a_state_that_stays_unreadable_is_reported_and_other_errors_are_not_repeated(
    attrs, monkeypatch
):
    codes = watch_runs(monkeypatch, lambda: None)
    with pytest.raises(DeployError, match="no stack named"):
        Stack.find("absent").pulumi("stack", "export", doing="read it")
    assert len(codes) == 1

    attrs.write_bytes(b"")
    with pytest.raises(DeployError, match="failed to load checkpoint"):
        READERS["a command"]()
