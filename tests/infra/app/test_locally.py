"""The example on `local`, from a repository to an app and back."""

import sys

import pytest

from tests.infra.app.support import (
    BROKEN,
    GOOD_IN_V1,
    GOOD_IN_V2,
    add_example,
    every_row_is_answered,
    positive,
    registry,
    run_client,
)
from tests.support.load import ask
from tests.support.project import Project
from tests.support.triton import free_ports, write_scale_model
from tests.tritonup.app.support import KEY
from tests.tritonup_cli.ops.support import as_json, refusal
from tritonup.client import connect
from tritonup.targets.local.server import LocalServer

pytestmark = [
    pytest.mark.integration,
    pytest.mark.exhaustive,
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "project/model_repository").mkdir(parents=True)
    project = Project(tmp_path)
    project.init_stack("local", port=free_ports(), models=["scale"])
    yield project
    monkeypatch.setenv("XDG_STATE_HOME", project.env["XDG_STATE_HOME"])
    for server in (tmp_path / "state/tritonup/local").glob("*"):
        LocalServer(server.name).stop(drain=False)


def test_the_example_replaces_a_repository_is_updated_and_gives_way_again(project):
    write_scale_model(project.models)
    folder = add_example(project)
    project.up("local")
    first = project.outputs("local")

    project.configure("local", app="app/server_v1.py")
    assert project.tritonup("check", "-s", "local").stdout.startswith("Checked the app: 0 errors")
    assert "`app` is set or removed" in project.up("local").output
    outputs = project.outputs("local")
    assert outputs["models"] == ["predictor_a"]
    assert positive(outputs, version="1") == GOOD_IN_V1
    every_row_is_answered(outputs, weight=2)
    assert run_client(project, outputs["httpUrl"]) == [
        "good: negative 0.12, positive 0.88",
        "bad: negative 0.88, positive 0.12",
    ]
    project.up("local", "--expect-no-changes")

    [model] = as_json(project, "status", "--interval", "0.1")["models"]
    assert (model["name"], model["engine"]) == ("predictor_a", "PyTriton 0.7.0")
    assert as_json(project, "infer", "predictor_a", "good")["probs"][0][1] > 0.8
    bench = project.tritonup("bench", "predictor_a", "--concurrency", "2", "--duration", "200ms")
    assert "sample_request.json" in bench.output
    assert "script sets its batching" in refusal(project, "tune", "predictor_a", "--p95", "1s")
    assert "tritonup: Serving predictor_a." in project.tritonup("logs").stdout

    with registry("127.0.0.1") as url:
        project.configure("local", app="app/server_v2.py", env={"WEIGHTS_URL": url})
        project.set_secret("local", "env.WANDB_API_KEY", KEY)
        project.up("local")
        outputs = project.outputs("local")
        assert positive(outputs, version="2") == GOOD_IN_V2
        every_row_is_answered(outputs, weight=4)

        (folder / "classifier.py").write_text(BROKEN)
        failed = project.up("local", check=False)
        assert failed.code
        assert "RuntimeError: The registry refuses [hidden]" in failed.output
        assert "The previous release serves again." in failed.output
        assert project.outputs("local") == outputs
        assert positive(outputs) == GOOD_IN_V2
    assert KEY not in project.log + project.export("local")

    project.configure("local", app=None)
    project.up("local")
    assert project.outputs("local") == first
    with connect(first) as client:
        assert ask(client, "scale") == 2
    project.destroy("local")
    assert not list((project.workdir / "state/tritonup/local").iterdir())
