import json
import socket

import pytest
from typer.testing import CliRunner

from tests.support.project import Project
from tests.tritonup.check.support.build import X_TO_Y, python_model, write
from tests.tritonup.check.test_fit import llm
from tests.tritonup.check.test_gguf import PORTABLE, gguf
from tests.tritonup.sizing import support as known
from tritonup.check.project import describe_fit
from tritonup.settings.stack_file import ProjectFiles
from tritonup_cli.main import build_app

PROJECT = {"Pulumi.yaml": "name: demo\nstackConfigDir: stacks\n", "docs/": None}
GOOD, BAD = python_model("model_repository/good"), python_model("model_repository/bad", "nme: 1")


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It is not offline."))

    def run(files, *arguments, cwd="."):
        monkeypatch.chdir(write(tmp_path, PROJECT | files) / cwd)
        return CliRunner().invoke(build_app("check"), ["check", *arguments], catch_exceptions=False)

    return run


def stack(*lines, name="s"):
    return {f"stacks/Pulumi.{name}.yaml": "config:\r\n" + "".join(f"  demo:{x}\r\n" for x in lines)}


def test_an_error_exits_with_1_and_shows_file_line_cause_and_fix(check):
    result = check(GOOD | BAD)
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "model_repository/bad/config.pbtxt:2: error: `nme` is not a field of a config.",
        "    Did you mean `name`?",
        "Checked 2 models: 1 error, 0 warnings.",
    ]


def test_warnings_alone_exit_with_0(check):
    result = check(python_model("elsewhere/m", X_TO_Y + "dynamic_batching {}"), "elsewhere")
    assert result.exit_code == 0
    assert result.stdout.endswith("Checked 1 model: 0 errors, 1 warning.\n")


def test_json_has_the_same_findings(check):
    result = check(BAD, "--json")
    assert result.exit_code == 1
    assert json.loads(result.stdout) == {
        "ok": False,
        "models": ["bad"],
        "findings": [
            {
                "severity": "error",
                "file": "model_repository/bad/config.pbtxt",
                "line": 2,
                "cause": "`nme` is not a field of a config.",
                "fix": "Did you mean `name`?",
            }
        ],
    }


def test_a_stack_has_only_its_own_models_checked_from_anywhere_in_the_project(check):
    files = GOOD | BAD | stack("target: digitalocean", "models: good", "ttl: 8H", "budgetUsd: $14")
    result = check(files, "--stack", "s", "--json", cwd="docs")
    assert (result.exit_code, json.loads(result.stdout)["models"]) == (0, ["good"])
    assert "../model_repository/bad/config.pbtxt:2" in check(files, cwd="docs").stdout


def test_a_note_names_the_folders_that_a_stack_does_not_serve(check):
    removed = {"model_repository/removed/1/__pycache__/model.pyc": "x"}
    result = check(GOOD | BAD | removed | stack("target: local", "models: good"), "-s", "s")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "stacks/Pulumi.s.yaml:3: note: The stack does not serve `bad`, which `models` leaves out.",
        "    To serve a model, add its name to `models`. To serve them all, remove `models`.",
        "Checked 1 model: 0 errors, 0 warnings.",
    ]
    for everything in (stack("target: local"), stack("target: local", "models: good, bad")):
        assert "does not serve" not in check(everything, "-s", "s").stdout


def test_without_a_stack_one_note_says_what_each_stack_leaves_out(check):
    files = GOOD | python_model("model_repository/new") | stack("target: local", name="all")
    files |= stack("target: local", "models: [good]", name="a")
    files |= stack("target: ssh", "models: good", name="b")  # It has no `host` yet.
    files |= stack("target: local", "models: x", "modelRepository: elsewhere", name="c")
    files |= {"stacks/Pulumi.d.yaml": "config: ["}
    assert check(files).stdout.splitlines() == [
        "stacks: note: `models` leaves out `new` in a, b.",
        "    To serve a model, add it to the stack's `models`.",
        "Checked 2 models: 0 errors, 0 warnings.",
    ]


def test_add_and_check_say_the_same_of_the_gpu(check, tmp_path):
    models = known.chat("a", known.LLAMA_8B) | known.embedder()
    files = {f"model_repository/{path}": content for path, content in models.items()}
    files |= stack("target: digitalocean", "size: gpu-h100x1-80gb") | stack(
        "target: local", name="a"
    )
    files |= stack("target: digitalocean", name="t")
    *table, _ = check(files, "-ss").stdout.splitlines()
    assert "The cheapest on DigitalOcean is gpu-6000adax1-48gb ($1.57 an hour)." in table
    assert describe_fit(ProjectFiles.find(tmp_path), "e") == [
        "GPU memory for the stack s, estimated:",
        *table[1:],
        "The models of the stack t do not fit its RTX 4000 Ada. Set `size` to gpu-6000adax1-48gb "
        "($1.57 an hour).",
    ]
    assert json.loads(check({}, "-ss", "--json").stdout)["gpuMemory"] == table
    check(GOOD)
    assert describe_fit(ProjectFiles.find(tmp_path), "good") == []


def test_add_and_check_say_the_same_of_a_gguf_file_that_is_unpacked(check, tmp_path):
    gguf(tmp_path / "model_repository/m/1/m.gguf", billions=1)
    files = {f"model_repository/{path}": text for path, text in llm("m.gguf").items()}
    files |= stack("target: ssh", "host: a.example", "gpu: false")
    files |= stack("target: digitalocean", f"image: {PORTABLE['image']}", name="t")
    (figures,) = json.loads(check(files, "-ss", "--json").stdout)["mainMemory"]
    assert (figures["model"], figures["bytesPerWeight"]) == ("m", 2)
    assert figures["loadedBytes"] > 2 * 10**9 > 3 * figures["savedBytes"]
    lines = describe_fit(ProjectFiles.find(tmp_path), "m")
    assert "weights 1.9 (unpacked from 0.5)" in lines[1] and lines[1] in check({}, "-st").stdout
    assert lines[-1].startswith("On the stack s: `m` takes about 2.3 GiB of memory")


def test_the_members_of_a_chosen_ensemble_are_not_said_to_be_left_out(check):
    step = 'model_name: "good" input_map {key: "x" value: "x"} output_map {key: "y" value: "y"}'
    config = f'platform: "ensemble" ensemble_scheduling {{ step {{ {step} }} }}'
    files = GOOD | BAD | {"model_repository/both/config.pbtxt": config}
    result = check(files | stack("target: local", "models: both"), "-s", "s")
    assert "The stack does not serve `bad`, which" in result.stdout


@pytest.mark.parametrize("config", [None, 'backend: "pytorch"', 'platform: "torch_aoti"'])
def test_each_step_with_a_pt2_archive_names_the_way_that_works(check, config):
    files = {"model_repository/net/1/model.pt2": "x"} | stack("target: local")
    files |= {"model_repository/net/config.pbtxt": config} if config else {}
    assert "run `tritonup add FILE.pt2`" in check(files, "-ss").stdout


def test_mistakes_in_the_stack_file_come_with_those_of_the_models(check):
    result = check(BAD | stack("target: digitalocean", "ttl: 8", "sise: big"), "-s", "s")
    assert result.exit_code == 1
    assert "stacks/Pulumi.s.yaml:3: error: `ttl`: `8` has no unit" in result.stdout
    assert (
        "Pulumi.s.yaml:4: error: `sise` is not a setting.\n    Did you mean `size`?"
        in result.stdout
    )
    assert "bad/config.pbtxt:2" in result.stdout


def test_a_setting_that_does_not_fit_is_shown_at_its_line(check):
    files = GOOD | stack("target: digitalocean", "image: nvcr.io/nvidia/tritonserver:26.07-py3")
    assert "stacks/Pulumi.s.yaml:3: warning: Release 26.07" in check(files, "-s", "s").stdout


def test_an_encrypted_token_counts_without_a_passphrase(check):
    files = {
        "model_repository/m/config.pbtxt": 'backend: "vllm"',
        "model_repository/m/1/model.json": '{"model": "meta-llama/Llama-3.2-1B"}',
    }
    assert "HF_TOKEN is not set" in check(files | stack("target: digitalocean"), "-s", "s").stdout
    with_token = stack("target: digitalocean", "env: {HF_TOKEN: {secure: abc}}")
    assert check(with_token, "-s", "s").exit_code == 0


@pytest.mark.parametrize("arguments", [["absent"], ["--stack", "absent"]])
def test_what_does_not_exist_is_a_finding_in_json_too(check, arguments):
    result = check(GOOD, *arguments, "--json")
    assert result.exit_code == 1
    assert "There is no" in json.loads(result.stdout)["findings"][0]["cause"]


@pytest.mark.integration
def test_a_preview_stops_at_the_errors_of_its_models(tmp_path):
    project = Project(tmp_path)
    write(project.models, python_model("a", "nme: 1") | python_model("b", "max_batch_size: -1"))
    project.init_stack("s", target="local", models="a, b")
    preview = project.pulumi("preview", "--stack", "s", check=False)
    assert preview.code != 0 and "Traceback" not in preview.output
    assert "a/config.pbtxt:2: `nme` is not a field" in preview.output
    assert "b/config.pbtxt:2: `max_batch_size` is negative" in preview.output
