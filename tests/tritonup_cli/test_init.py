import subprocess

import pytest

from tests.support.environment import CHECKOUT, scrubbed
from tritonup.errors import TritonupError
from tritonup.repository import build_release
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import private_backend
from tritonup_cli import scaffold
from tritonup_cli.scaffold import write_project
from tritonup_cli.setup import prepare_project


def test_a_new_project_has_the_example_models_and_a_name_of_its_own(tmp_path):
    one, two = tmp_path / "a/My Models", tmp_path / "b/My Models"
    assert write_project(one) != write_project(two)
    project = ProjectFiles.find(one)
    assert project.name.startswith("my-models-")
    assert project.stack_names() == ProjectFiles.find(CHECKOUT).stack_names()
    assert "smollm" in project.settings("local").models
    ours = build_release(CHECKOUT / "model_repository")
    assert build_release(one / "model_repository").id == ours.id


def test_a_folder_with_models_keeps_them_and_serves_them_all(tmp_path):
    (tmp_path / "model_repository/mine").mkdir(parents=True)
    (tmp_path / ".gitignore").write_text("data")
    write_project(tmp_path)
    assert [path.name for path in (tmp_path / "model_repository").iterdir()] == ["mine"]
    assert ProjectFiles.find(tmp_path).settings("local").models == ()
    assert (tmp_path / ".gitignore").read_text().startswith("data\n.venv\n")


def test_nothing_is_written_beside_a_file_that_would_be_overwritten(tmp_path):
    (tmp_path / "__main__.py").write_text("mine")
    with pytest.raises(TritonupError, match=r"__main__.py exists already"):
        write_project(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_used_checkout_passes_on_no_salt_and_no_secret(tmp_path, monkeypatch):
    used = tmp_path / "used"
    write_project(used)
    (used / "stacks/Pulumi.local.yaml").write_text(
        "encryptionsalt: v1:salt\nconfig:\n  tritonup:env:\n    HF_TOKEN:\n      secure: v1:x\n"
        "  tritonup:target: local\n"
    )
    monkeypatch.setattr(scaffold, "_STARTER", used)
    name = write_project(tmp_path / "new")
    written = (tmp_path / "new/stacks/Pulumi.local.yaml").read_text()
    assert written == f"config:\n  {name}:target: local\n"


@pytest.mark.integration
def test_a_shell_that_has_another_projects_state_does_not_get_this_ones(tmp_path):
    borrowed = tmp_path / "checkout/.tritonup/state"
    borrowed.mkdir(parents=True)
    env = scrubbed() | {
        "PULUMI_BACKEND_URL": borrowed.as_uri(),
        "PULUMI_CONFIG_PASSPHRASE": "x",
        "PULUMI_HOME": str(tmp_path / "home"),
    }
    said = subprocess.check_output(["tritonup", "init", tmp_path / "new"], env=env, text=True)
    assert ". .tritonup/env" in said
    assert list(borrowed.iterdir()) == []
    assert private_backend.holds(ProjectFiles.find(tmp_path / "new"), "local")


def test_an_environment_of_the_users_own_without_tritonup_is_named(tmp_path):
    (tmp_path / ".venv").mkdir()
    write_project(tmp_path)
    with pytest.raises(TritonupError, match="which has no tritonup"):
        prepare_project(ProjectFiles.find(tmp_path))


def test_make_up_leaves_out_a_salt_that_no_secret_needs(tmp_path):
    write_project(tmp_path)
    (tmp_path / ".tritonup").mkdir()
    project = ProjectFiles.find(tmp_path)
    project.stack_file("local").write_text("encryptionsalt: v1:theirs\nconfig: {}\n")
    assert private_backend.config_file(project, "local").read_text() == "config: {}\n"
