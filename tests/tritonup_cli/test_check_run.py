"""`tritonup check --run`, with the real Triton."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from tests.support.load import ask
from tests.support.triton import serve, wait_for, write_scale_model
from tests.tritonup.app.support import REQUIREMENTS
from tests.tritonup.check.support.build import ensemble, python_model, step, tensor, write
from tests.tritonup.check.support.cases import DECOUPLED
from tests.tritonup.check.support.picky import JSON_TEXT, computing
from tests.tritonup_cli.test_check import PROJECT, stack
from tritonup.client import HttpClient
from tritonup_cli.main import build_app

pytestmark = pytest.mark.integration

SCRIPT = """\
import json
import numpy as np
from pytriton.decorators import batch
from pytriton.model_config import Tensor
from pytriton.triton import Triton

x, y = Tensor(name="x", dtype=bytes, shape=(1,)), Tensor(name="y", dtype=np.float32, shape=(1,))
with Triton() as triton:
    triton.bind("size", batch(lambda x: {"y": np.float32([[len(x[0, 0])]])}), [x], [y])
    triton.bind("number", batch(lambda x: {"y": np.float32([[json.loads(x[0, 0])]])}), [x], [y])
    triton.serve()
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Whatever a test does in it, no process, shared memory or copy of the models may remain."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("LC_THIS_TEST", str(tmp_path))  # Models inherit such names.
    monkeypatch.chdir(write(tmp_path / "project", PROJECT))
    regions = set(Path("/dev/shm").glob("tritonup_check-*"))
    yield tmp_path / "project"
    assert leftovers(tmp_path) == []
    assert not [r for r in set(Path("/dev/shm").glob("tritonup_check-*")) - regions if is_unused(r)]


def is_unused(region):
    """Another test's trial may be running."""
    ids = (p.info["environ"] or {} for p in psutil.process_iter(["environ"]))
    return (
        not any(env.get("TRITONUP_SERVER_ID", "/") in region.name for env in ids)
        and region.exists()
    )


def leftovers(tmp_path):
    running = psutil.process_iter(["environ"])
    ours = [p for p in running if (p.info["environ"] or {}).get("LC_THIS_TEST") == str(tmp_path)]
    return [*ours, *tmp_path.glob("state/tritonup/local/check-*")]


def run(models, *arguments):
    write("model_repository", models)
    result = CliRunner().invoke(
        build_app("check"), ["check", "--run", *arguments], catch_exceptions=False
    )
    return result.exit_code, json.loads(result.stdout) if "--json" in arguments else result.stdout


def results(report):
    return {name: entry["result"] for name, entry in report["run"].items()}


def errors(report):
    said = {}
    for one in report["findings"]:
        if one["severity"] == "error":
            place = f"{one['file'].removeprefix('model_repository/')}:{one['line']}"
            said[place] = f"{one['cause']} {one['fix']}"
    return said


def test_every_model_gets_a_result_and_every_failure_its_line(project):
    through = [step(name, {"x": "x"}, {"y": "y"}) for name in ("good", "hidden")]
    models = computing("good") | JSON_TEXT | python_model("typo", "nme: 1")
    # pytest is installed where the command runs, and in no model's requirements.
    models |= computing("hidden", top='__import__("py" + "test")')
    models |= ensemble(through[0], name="works") | ensemble(through[1], name="blocked")
    models |= {"plan/config.pbtxt": 'backend: "tensorrt"', "plan/1/model.plan": b"ftrt" + bytes(99)}
    status, report = run(models, "--json")
    assert (status, report["ok"]) == (1, False)
    assert results(report) == {
        **dict.fromkeys(("good", "works"), "answered"),
        **dict.fromkeys(("hidden", "json_text"), "failed"),
        **dict.fromkeys(("blocked", "plan", "typo"), "not tried"),
    }
    assert "`tensorrt` backend" in report["run"]["plan"]["reason"]
    assert report["run"]["blocked"]["reason"] == "It calls `hidden`, which did not run."
    said = errors(report)
    assert set(said) == {"hidden/1/model.py:4", "json_text/1/model.py:9", "typo/config.pbtxt:2"}
    assert "No module named 'pytest' Add" in said["hidden/1/model.py:4"]
    assert "requirements.txt" in said["hidden/1/model.py:4"]
    assert 'Save {"inputs": {"x": "YOUR TEXT"}}' in said["json_text/1/model.py:9"]


def test_a_fault_outside_a_model_s_folder_keeps_it_from_being_tried(project):
    models = computing("m") | {"m/requirements.txt": "-r ../shared.txt", "shared.txt": "six =="}
    models |= ensemble(step("gone", {"x": "x"}, {"y": "y"})) | {"gone": Path("nowhere")}
    status, report = run(models, "--json")
    assert (status, results(report)) == (1, {"e": "not tried", "m": "not tried"})


def test_nothing_runs_for_a_stack_whose_file_has_errors(project):
    write(project, stack("target: local", "prot: 1"))
    status, text = run(computing("good"), "--stack", "s")
    assert (status, "No model was tried" in text, "Not tried: `good`." in text) == (1, True, True)


@pytest.mark.exhaustive
def test_following_each_message_ends_with_models_that_answer(project):
    models = computing("six", top='__import__("s" + "ix")') | JSON_TEXT
    assert run(models)[0] == 1
    sample = json.dumps({"inputs": {"x": {"file": "order.json"}}})
    fixes = {
        "json_text/sample_request.json": sample,
        "json_text/order.json": b'\xef\xbb\xbf{"n": 1}',
    }
    status, text = run(fixes | {"six/requirements.txt": "six\n"})
    assert (status, text.splitlines()) == (
        0,
        [
            "Answered on this computer: `json_text`, `six`.",
            "Checked 2 models: 0 errors, 0 warnings.",
        ],
    )


@pytest.mark.exhaustive
def test_a_sample_is_advised_only_where_one_can_help(project):
    def edited(name, old, new, file="config.pbtxt"):
        files = computing(name)
        return files | {f"{name}/{file}": files[f"{name}/{file}"].replace(old, new, 1)}

    control = "control { kind: CONTROL_SEQUENCE_CORRID data_type: TYPE_STRING }"
    ids = f'control_input {{ name: "c" {control} }}'
    models = {"bare/1/model.py": computing("bare")["bare/1/model.py"]}
    models |= edited("misread", '"x"', '"z"', "1/model.py")
    models |= edited("miswritten", '"y"', '"z"', "1/model.py")
    models |= edited("optional", "dims", "optional: true dims")
    models |= edited("text_ids", "input", f"sequence_batching {{ {ids} }} input")
    half = tensor("input", "x", data_type="TYPE_FP16") + tensor("output", "y")
    models |= python_model("half", half + DECOUPLED)
    _, report = run(models, "--json")
    said = {place.split("/")[0].split(":")[0]: text for place, text in errors(report).items()}
    assert set(said) == {"bare", "half", "misread", "optional", "text_ids"}
    assert "Remove that `control_input`" in said["text_ids"]
    assert "lists no `input`" in said["bare"]
    assert "an input that the config lacks" in said["misread"]
    assert "over HTTP" in said["half"]
    assert [name for name in said if "Save" in said[name]] == ["optional"]
    assert 'Save {"inputs": {"x": [1.0]}}' in said["optional"]
    assert "`miswritten` answered with none of the outputs" in json.dumps(report["findings"])


@pytest.mark.exhaustive
def test_a_model_that_crashes_or_cannot_be_installed_does_not_stop_the_others(project):
    models = computing("a") | computing("crash", top="os.abort()") | computing("z")
    models |= computing("exits", "os._exit(1)")
    models |= computing("pinned") | {"pinned/requirements.txt": "six==0.0.0.1\n"}
    _, report = run(models, "--json")
    assert results(report) == {
        **dict.fromkeys("az", "answered"),
        **dict.fromkeys(("crash", "exits", "pinned"), "failed"),
    }
    assert "six==0.0.0.1" in errors(report)["pinned/requirements.txt:None"]


@pytest.mark.exhaustive
def test_the_stack_s_models_variables_and_waivers_count(project):
    lines = ("target: ssh", "host: gpu.invalid", "models: env, json_text, cuda, slow")
    secret = "env: {FACTOR: '3', API_TOKEN: only-for-this-test}"
    write(project, stack(*lines, secret, "skipProof: json_text", "loadTimeout: 20s"))
    models = computing("env", 'float(os.environ["FACTOR"] + os.environ["API_TOKEN"])')
    models |= computing("cuda", top='raise RuntimeError("Found no NVIDIA driver on your system.")')
    models |= (
        JSON_TEXT | computing("left_out", top="1 / 0") | computing("slow", top="time.sleep(999)")
    )
    _, report = run(models, "--stack", "s", "--json")
    assert results(report) == {
        "cuda": "not tried",
        "env": "failed",
        "json_text": "loaded",
        "slow": "failed",
    }
    assert "could not convert string to float: '3" in errors(report)["env/1/model.py:9"]
    assert "raise `loadTimeout`" in errors(report)["slow:None"]
    log = project.parent / "state/tritonup/check.log"
    assert "NVIDIA driver" in log.read_text()
    assert "only-for-this-test" not in json.dumps(report) + log.read_text()


@pytest.mark.exhaustive
def test_a_script_s_bound_models_each_get_a_result(project):
    write("app", {"server.py": SCRIPT, "requirements.txt": REQUIREMENTS})
    _, report = run({}, "app/server.py", "--json")
    assert results(report) == {"number": "failed", "size": "answered"}
    assert "JSONDecodeError" in errors(report)["app/server.py:10"]
    write("app", {"server.py": f'__import__("py" + "test")\n{SCRIPT}'})
    _, report = run({}, "app/server.py", "--json")
    assert "No module named 'pytest'" in errors(report)["app/server.py:1"]


@pytest.mark.exhaustive
def test_a_stack_that_serves_here_is_left_alone(project):
    write_scale_model("model_repository")
    with serve("model_repository") as served, HttpClient(served.http_url) as client:
        write_scale_model("model_repository", factor=7)
        assert run({})[0] == 0
        assert ask(client, "scale") == 2
        assert client.get_json("/v2/models/scale/stats")["model_stats"][0]["inference_count"] == 2


@pytest.mark.exhaustive
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_it_ends_no_process_remains(project, ending):
    started = project / "started"
    top = f'os.system("sleep 999 &"); open({str(started)!r}, "w"); time.sleep(999)'
    write("model_repository", computing("slow", top=top))
    command = [Path(sys.executable).with_name("tritonup"), "check", "--run"]
    with subprocess.Popen(
        command,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as check:
        try:
            wait_for(started.exists)
            assert len(leftovers(project.parent)) > 4
        finally:
            os.killpg(check.pid, ending)
    wait_for(lambda: not leftovers(project.parent))
