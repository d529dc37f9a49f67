"""The commands on a project's files. No model runs here."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.tritonup.add.shelf import LLAMA, POOLED, TEMPLATE, Shell, contents, model
from tritonup.add.adding import add_model
from tritonup.add.files import draft_python
from tritonup_cli import asking, init


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    return Shell(tmp_path / "project", monkeypatch, capsys)


@pytest.fixture
def vectors(tmp_path):
    return model(tmp_path / "My Vectors", "BertModel", POOLED)


def full_disk(*_):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_add_lists_the_model_in_every_stack_and_remove_undoes_it(shell, vectors):
    shell.stack("everything", "target: local")
    shell.stack("script", "target: local", "app: serve.py", "models: [sentiment]")
    before = contents(shell.root)
    said = shell.run("add", vectors)
    assert "Added My-Vectors, an embedding model, in model_repository/My-Vectors." in said
    assert said.endswith("tritonup infer My-Vectors 'A joy to use.' --stack local\n")
    assert "warning" not in said
    for stack in shell.project.stack_names():
        assert ("My-Vectors" in shell.listed(stack)) == (stack not in ("everything", "script"))
    assert "0 errors, 0 warnings" in shell.run("check", "--stack", "local")
    assert "`1/weights/1_Pooling/config.json`" in shell.refused("remove", "My-Vectors")
    shell.run("remove", "My-Vectors", "--force")
    assert contents(shell.root) == before


def test_remove_asks_only_about_what_add_did_not_write(shell):
    before = contents(shell.root)
    shell.run("add", "--python", "mine")
    (shell.models / "mine/1/__pycache__").mkdir()
    (shell.models / "mine/1/__pycache__/model.pyc").touch()
    shell.run("remove", "mine")
    assert contents(shell.root) == before
    shell.run("add", "--python", "mine")
    (shell.models / "mine/1/model.py").write_text("# A day's work.")
    assert "cannot write again: `1/model.py`. Nothing" in shell.refused("remove", "mine")


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_model_is_replaced_only_after_a_yes(shell, vectors, monkeypatch, answer):
    assert "--name, or replace it with --force" in shell.refused("add", vectors, "--name", "smollm")
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "w") as keys, os.fdopen(terminal) as stdin:
        monkeypatch.setattr(asking.sys, "stdin", stdin)
        print(answer, file=keys, flush=True)
        said = shell.run("add", vectors, "--name", "smollm", code=int(answer == "n"))
    assert "with `1/model.json`, `config.pbtxt`. Replace it?" in said
    assert (shell.models / "smollm/1/weights").exists() == (answer == "y")
    assert shell.project.stack_file("local").read_text().count("- smollm") == 1


def test_a_download_inside_the_repository_can_become_its_own_model(shell):
    model(shell.models / "emb", "BertModel", POOLED)
    shell.run("add", "model_repository/emb", "--force")
    assert "0 errors" in shell.run("check")
    assert not list(shell.models.glob(".*"))


def test_a_stack_that_cannot_serve_the_model_is_named_with_a_way_out(shell, tmp_path):
    said = shell.run("add", model(tmp_path / "talk", "LlamaForCausalLM", TEMPLATE, **LLAMA))
    assert "warning: The stack sagemaker cannot serve it" in said
    assert "The stack local cannot" not in said
    assert "`tritonup remove talk --stack sagemaker`" in said
    assert "Its folder stays" in shell.run("remove", "talk", "--stack", "sagemaker")
    assert "0 errors" in shell.run("check", "--stack", "sagemaker")
    assert "talk" in shell.listed("local")


def test_each_stack_keeps_to_its_own_repository(shell):
    shell.stack("other", "target: local", "modelRepository: far/away", "models: old")
    assert "repeat the command with --stack other" in shell.run("add", "--python", "m")
    assert shell.listed("other") == ("old",)
    shell.run("add", "--python", "m", "--stack", "other")
    assert shell.listed("other") == ("old", "m")
    assert "Choose one with --stack" in shell.refused("remove", "m")
    shell.run("remove", "m", "--stack", "other")
    assert not (shell.root / "far/away/m").exists()
    assert (shell.models / "m").exists()


def test_an_empty_list_is_neither_narrowed_nor_made(shell):
    shell.stack("all", "target: local", "models: []")
    shell.run("add", "--python", "m")
    assert shell.listed("all") == ()
    assert "serves every folder" in shell.refused("remove", "m", "--stack", "all")
    shell.stack("one", "target: local", "models: m")
    assert "only model of the stack one" in shell.refused("remove", "m", "--force")


def test_a_secret_list_is_left_to_the_user(shell):
    shell.stack("hidden", "target: local", "models: {secure: v1:abc}")
    assert "add `m` to it yourself" in shell.run("add", "--python", "m")
    assert "take that out yourself" in shell.run("remove", "m")


def test_remove_deletes_a_link_and_not_what_it_leads_to(shell, tmp_path):
    shutil.move(shell.models / "smollm", tmp_path / "kept")
    (shell.models / "smollm").symlink_to(tmp_path / "kept")
    shell.run("remove", "smollm")
    assert (tmp_path / "kept/config.pbtxt").exists()


def test_remove_clears_the_lists_of_a_folder_that_was_deleted_by_hand(shell):
    shutil.rmtree(shell.models / "smollm")
    shell.run("remove", "smollm")
    assert "0 errors" in shell.run("check", "--stack", "local")


@pytest.mark.parametrize(
    ("words", "code", "cause"),
    [
        ("add", 2, "either a SOURCE or --python"),
        ("add a/b --python m", 2, "either a SOURCE or --python"),
        ("add --python m --task chat", 2, "goes only with"),
        ("add a/b --task embeding", 2, "Did you mean"),
        ("add --python ../m", 1, "Try `m`"),
        ("add ./stacks --name a;b", 1, "Try `a-b`"),
        ("add ./stack", 1, "Did you mean `stacks`?"),
        ("add ./stacks", 1, "has no config.json"),
        ("add ./stacks --input x:FP32:1", 1, "are for a model file"),
        ("add __main__.py --task chat", 1, "Leave --task out"),
        ("add --python m --stack locl", 1, "Did you mean `local`?"),
        ("remove smolm", 1, "Did you mean `smollm`?"),
        ("remove .. --force", 1, "There is no model"),
        ("remove ../stacks --force", 1, "There is no model"),
        ("remove word_splitter --force", 1, "member of the ensemble `word_count`"),
        ("remove smollm --stack sagemaker", 1, "does not list `smollm`"),
        ("init new --task chat", 2, "need --model"),
        ("init new/deep --model ./stacks", 1, "has no config.json"),
    ],
)
def test_a_wrong_command_changes_nothing(shell, words, code, cause):
    assert cause in " ".join(shell.refused(*words.split(), code=code).replace("│", "").split())


def test_a_broken_stack_file_stops_add_before_anything_is_written(shell):
    shell.stack("ssh", "models: [a")
    assert "Pulumi.ssh.yaml:3: not valid YAML" in shell.refused("add", "--python", "m")


def test_a_full_disk_loses_nothing(shell, vectors, monkeypatch):
    rename = Path.rename
    with monkeypatch.context() as patch:  # At the very last step.
        patch.setattr(
            Path, "rename", lambda a, b: (full_disk if "-new-" in str(a) else rename)(a, b)
        )
        assert "No space left" in shell.refused("add", vectors, "--name", "llama-3.2", "--force")
    monkeypatch.setattr(shutil, "copyfile", full_disk)
    assert "No space left" in shell.refused("add", vectors)
    (shell.root / "data").mkdir()
    (shell.root / "data/.gitignore").write_text("mine")
    for folder in ("new/deep", "data"):
        assert "No space left" in shell.refused("init", folder, "--model", vectors)


def test_models_that_are_added_at_once_are_all_listed(shell):
    def add(name):
        add_model(shell.project, draft_python(name), may_replace=lambda _: False)

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, "abc"))
    assert set("abc") < set(shell.listed("ssh"))


def test_init_starts_with_one_model_which_another_can_replace(shell, vectors, monkeypatch):
    monkeypatch.setattr(init, "prepare_project", lambda _: ["pulumi up"])  # It would run Pulumi.
    said = shell.run("init", "new", "--model", vectors, "--name", "007")
    assert said.endswith("pulumi up\n  tritonup infer 007 'A joy to use.' --stack local\n")
    monkeypatch.chdir(root := shell.root / "new")
    shell.project = shell.project.find(root)
    assert os.listdir("model_repository") == ["007"]  # noqa: PTH208
    assert {shell.listed(stack) for stack in shell.project.stack_names()} == {("007",)}
    assert "no model left" in shell.run("remove", "007", "--force")
    shell.run("add", "--python", "m")
    assert {shell.listed(stack) for stack in shell.project.stack_names()} == {("m",)}
