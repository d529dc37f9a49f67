"""What is decided about the OpenAI front before anything runs."""

import codecs
import json

import pytest

from infra import host_changes
from infra.deployment import front_of
from tests.support.front import write_embedder
from tests.support.triton import write_scale_model
from tests.tritonup.add.shelf import Shell
from tritonup.app.release import release_of
from tritonup.check.run import judge_deployment
from tritonup.errors import RepositoryError, SettingsError
from tritonup.front.companion import Companion, own_variables
from tritonup.openai.settings import FrontSettings
from tritonup.settings import parse_settings
from tritonup.settings.models_list import ModelsList, NotEditable
from tritonup.settings.stack_file import ProjectFiles
from tritonup.targets.kubernetes import pods
from tritonup_cli.scaffold import write_project


def local(**values):
    return parse_settings({"target": "local", "openai": "true", **values})


def test_aliases_reach_the_front_as_they_were_written():
    aliases = {"gpt-4.1": "chat", "__é $x\"'": "007"}
    front = Companion.of(local(modelAliases=json.dumps(aliases)).front().props())
    assert front.settings().isascii()
    assert FrontSettings.model_validate_json(front.settings()).aliases == aliases


@pytest.mark.parametrize("values", [{"openai": "false"}, {"openai": None}, {"app": "server.py"}])
def test_there_is_no_front_unless_it_is_asked_for_beside_a_repository(values):
    assert local(modelAliases={"a": "b"}, **values).front() is None


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"modelAliases": {"gpt-4": {"1": "chat"}}}, "since it may hold a dot"),
        ({"modelAliases": "chat"}, "must map names to models"),
        ({"modelAliases": {"a": None}}, "`a` names no model"),
        ({"modelAliases": {"a\nb": "chat"}}, "printable"),
        ({"modelAliases": dict.fromkeys(range(201), "chat")}, "at most 200"),
        ({"port": 65533}, "fourth port"),
        ({"target": "sagemaker", "budgetUsd": 1}, "tritonup.openai.adapter.Adapter"),
    ],
)
def test_bad_settings_are_refused(values, said):
    with pytest.raises(SettingsError, match=said):
        local(**values)


def test_an_alias_of_a_model_that_is_not_served_is_left_out_and_an_unfit_one_refused(tmp_path):
    for name in ("embed", "left_out"):
        write_embedder(tmp_path, name, 1)
    write_scale_model(tmp_path)
    values = {"modelRepository": tmp_path, "models": ["embed", "scale"]}
    settings = local(**values, modelAliases={"a": "embed", "b": "embad", "gpt-4.1": "left_out"})

    typo, left_out = map(str, judge_deployment(settings).of("warning"))
    assert "`b` is left out" in typo and "`embed`" in typo
    assert """config rm --path 'modelAliases["gpt-4.1"]'""" in left_out
    assert front_of(settings, release_of(settings)).aliases == {"a": "embed"}
    with pytest.raises(RepositoryError, match="fits none of OpenAI's routes"):
        judge_deployment(local(**values, modelAliases={"a": "scale"}))


def test_the_shipped_aliases_name_served_models_and_go_with_the_examples(tmp_path):
    write_project(tmp_path / "examples")
    write_project(tmp_path / "own", only="mine")
    for stack in ("local", "do-gpu", "ssh", "kubernetes"):
        shipped, own = (
            ModelsList.read(project.stack_file(stack), project.name).settings
            for project in map(ProjectFiles.find, (tmp_path / "examples", tmp_path / "own"))
        )
        assert shipped["modelAliases"]["gpt-4o-mini"] in shipped["models"]
        assert "modelAliases" not in own and own["openai"] == shipped["openai"] != "false"


def test_a_removed_model_takes_its_aliases_along(tmp_path, monkeypatch, capsys):
    shell = Shell(tmp_path, monkeypatch, capsys)
    assert "no longer has the alias `gpt-4o-mini`" in shell.run("remove", "smollm", "--force")
    assert shell.project.settings("local").front().aliases == {}
    assert "gpt-4o-mini: llama-3.2" in shell.project.stack_file("do-gpu").read_text()


def test_dropping_an_alias_changes_no_other_byte(tmp_path):
    def dropped(text, name):
        (path := tmp_path / "stack.yaml").write_bytes(codecs.BOM_UTF8 + text.encode())
        edit = ModelsList.read(path, "p").without_aliases_of(name, path.read_bytes())
        return edit.removeprefix(codecs.BOM_UTF8).decode()

    head, tail = "config:\r\n  p:port: 1\r\n", "  p:openai: true  # Ours.\r\n"
    one, two = "    a: x  # Cheap.\r\n", '    "gpt-4.1": y\r\n'
    key = "  p:modelAliases:\r\n"
    assert dropped(head + key + one + two + tail, "x") == head + key + two + tail
    assert dropped(head + key + two + tail, "y") == head + tail
    with pytest.raises(NotEditable):
        dropped(f"{head}  p:modelAliases: {{a: x, b: y}}\n", "x")


def test_the_front_gets_only_the_variables_that_fetch_a_tokenizer():
    given = dict.fromkeys(("HF_TOKEN", "https_proxy", "WANDB_API_KEY", "PYTHONPATH"), "x")
    assert own_variables(given).keys() == {"HF_TOKEN", "https_proxy"}


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        (None, Companion(), "The OpenAI front starts."),
        (Companion(), None, "The OpenAI front stops."),
        (Companion({"a": "x"}), Companion({"a": "y", "b": "y"}), "Aliases changed: a, b"),
        (Companion(code="1"), Companion(code="2"), "A new OpenAI front takes over, and the old"),
    ],
)
def test_a_hosts_preview_tells_of_the_front_and_of_no_restart(old, new, said):
    words = host_changes.in_words(*(one.props() if one else {} for one in (old, new)))
    assert words.startswith(said) and "\n" not in words


@pytest.mark.parametrize(
    ("triton_is_ready", "front", "words"),
    [
        (False, {"running": {}}, "loads the models"),
        (True, {"running": {}}, "starts the OpenAI front"),
        (False, {"terminated": {"exitCode": 1}}, "could not run the OpenAI front (exit status 1)"),
    ],
)
def test_a_pod_says_which_of_its_two_containers_it_waits_for(triton_is_ready, front, words):
    statuses = [
        {"name": "openai", "ready": False, "state": front},
        {"name": "triton", "ready": triton_is_ready, "state": {"running": {}}},
    ]
    pod = {"metadata": {}, "spec": {"nodeName": "a"}, "status": {"containerStatuses": statuses}}
    assert pods.state_of(pod).words == words
