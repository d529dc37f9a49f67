"""What `pulumi up` and the commands print when a secret is quoted to them."""

import json
import sys
import traceback
from urllib.parse import quote

import pytest

from infra.dynamic import plain_errors, report
from tests.support.project import Project
from tests.support.triton import free_ports
from tests.tritonup.check.support.build import PYTHON, X_TO_Y, write
from tritonup.errors import DeployError

SECRET = 'OPENSESAME "pä/ss\\word" SHIBBOLETH'
MODEL = """\
import json, os, urllib.parse
import triton_python_backend_utils as pb

KEY = os.environ["REGISTRY_KEY"]
QUOTED = f"{KEY!r} {json.dumps(KEY)} {urllib.parse.quote(os.fsencode(KEY))}"


class TritonPythonModel:
    def execute(self, requests):
        x = requests[0].inputs()[0].as_numpy()
        if x[0] != 1:
            raise ValueError(f"refused: {QUOTED}")
        return [pb.InferenceResponse([pb.Tensor("y", x)])]
"""
THRICE = "refused: '[hidden]' \"[hidden]\" [hidden]"


@pytest.mark.parametrize("kind", [DeployError, KeyError])
@pytest.mark.parametrize(
    "inputs",
    [
        lambda secret: {
            "env": json.dumps({"KEY": secret, "MODE": "plain-text"}),
            "secretNames": ["KEY"],
        },
        lambda secret: {"hide": [secret]},
        lambda secret: {"guardToken": secret},
        lambda secret: {"account": {"token": secret}},
    ],
)
def test_a_provider_hides_its_secret_inputs_in_progress_and_in_any_error(
    inputs, kind, capsys, monkeypatch, request
):
    monkeypatch.setattr(sys, "tracebacklimit", 1000, raising=False)
    monkeypatch.setenv("DIGITALOCEAN_TOKEN", "dop_v1_from_the_shell")
    secret = f"{SECRET} {request.node.callspec.id}"
    said = f"pip: {quote(secret)} dop_v1_from_the_shell plain-text"

    @plain_errors
    def update(_id, _olds, _news):
        report(said)
        raise kind(said)

    with pytest.raises(DeployError) as raised:
        update("id", inputs(secret), {"env": 1.0})
    for shown in (capsys.readouterr().err, "".join(traceback.format_exception(raised.value))):
        assert "pip: [hidden] [hidden] plain-text" in shown and "OPENSESAME" not in shown


@pytest.mark.integration
def test_neither_up_nor_infer_prints_a_secret_that_a_model_quotes(tmp_path):
    project = Project(tmp_path)
    write(project.models, {"m/config.pbtxt": PYTHON + X_TO_Y, "m/1/model.py": MODEL})
    project.init_stack("local", models=["m"], port=free_ports())
    project.set_secret("local", "env.REGISTRY_KEY", SECRET)
    try:
        project.up("local")
        assert THRICE in project.tritonup("infer", "m", "[2]", check=False).stderr
        write(project.models, {"m/1/model.py": f"{MODEL}\nraise OSError(f'refused: {{QUOTED}}')"})
        assert THRICE in project.up("local", check=False).output
    finally:
        project.destroy("local")
    assert "OPENSESAME" not in project.log and "SHIBBOLETH" not in project.log
