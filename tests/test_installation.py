"""The ways in which a newcomer gets from nothing to an answer."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.environment import BIN, CHECKOUT, scrubbed
from tests.support.triton import free_ports
from tritonup.local import process

pytestmark = [
    pytest.mark.integration,
    pytest.mark.timeout(3600),  # On a slow link the first run downloads for a long time.
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
    pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="Not a git checkout."),
]


@pytest.fixture
def shell(tmp_path):
    """Runs shell text as a user who has Python, and nothing of this checkout's environment."""
    folders = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != str(BIN)]
    env = scrubbed() | {
        "PATH": os.pathsep.join(folders),
        "PULUMI_HOME": str(tmp_path / "pulumi-home"),
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }
    for inherited in ("VIRTUAL_ENV", "MAKEFLAGS", "MAKELEVEL", "PYTHONDONTWRITEBYTECODE"):
        env.pop(inherited, None)

    def run(text, cwd=tmp_path):
        done = subprocess.run(
            ["bash", "-ec", text], cwd=cwd, env=env, capture_output=True, text=True, input=""
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run
    for server in (tmp_path / "state/tritonup/local").glob("*"):
        process.stop(server.name, grace=30)


@pytest.fixture
def clone(tmp_path, shell):
    """The working tree as a repository of its own, with the local stack on free ports."""
    clone = tmp_path / "clone"
    for name in shell("git ls-files -z -co --exclude-standard", CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, clone / name)
    stack = shell("git show HEAD:stacks/Pulumi.local.yaml", CHECKOUT)
    (clone / "stacks/Pulumi.local.yaml").write_text(f"{stack}  tritonup:port: {free_ports()}\n")
    shell(
        "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm t", clone
    )
    return clone


def assert_the_examples_answer(shell, folder, before):
    def infer(arguments):
        return json.loads(shell(f"{before}; tritonup infer --json {arguments}", folder))

    assert infer("linear_regression_model 3")["output"] == [[pytest.approx(7, abs=0.1)]]
    assert infer("sentiment 'A joy to use.'")["probs"][0][1] > 0.9
    assert "Paris" in infer("smollm 'The capital of France is' --max-tokens 8")["text_output"]


def test_make_up_serves_from_a_fresh_clone_and_leaves_no_trace(tmp_path, shell, clone):
    login = tmp_path / "pulumi-home/credentials.json"
    login.parent.mkdir()
    login.write_text(own := json.dumps({"current": f"file://{tmp_path}"}))

    printed = shell(f"PULUMI_CONFIG_PASSPHRASE=mine make up PYTHON={sys._base_executable}", clone)
    for shown in ('answered  {"output": [[', 'answered  {"probs": [[', 'answered  {"text_output'):
        assert shown in printed
    assert "tritonup infer sentiment" in printed
    assert_the_examples_answer(shell, clone, "PATH=$PWD/.venv/bin:$PATH")
    assert shell("git status --porcelain", clone) == ""

    shell(". .tritonup/env; pulumi up --stack local --yes --expect-no-changes", clone)
    assert "4 deleted" in shell("make down", clone)
    assert login.read_text() == own


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_tritonup_serves_from_a_new_project(tmp_path, shell, clone, source):
    # With uv, which builds an environment in seconds. The test above installs with pip.
    shell(f"{BIN}/uv venv -q --python {sys._base_executable} elsewhere")
    package = f"git+file://{clone}"
    if source == "wheel":
        shell(f"{BIN}/uv build -q --wheel --out-dir dist {clone}")
        package = "dist/*.whl"
    shell(f"{BIN}/uv pip install -q --python elsewhere -c {clone}/requirements.lock {package}")
    shutil.rmtree(clone)

    before = f". {tmp_path}/elsewhere/bin/activate"
    if source == "wheel":  # This user has a backend, and the other has never used Pulumi.
        before += f"; export PULUMI_BACKEND_URL=file://{tmp_path} PULUMI_CONFIG_PASSPHRASE=mine"
    steps = shell(f"{before}; tritonup init 'my models'").partition("Next:\n")[2]
    assert steps.endswith("  pulumi up --stack local\n")
    assert (". .tritonup/env" in steps) == (source == "git")
    shell(f"{before}\n{steps.rstrip()} --yes --skip-preview")
    assert_the_examples_answer(shell, tmp_path / "my models", before)
    shell(f"{before}\n{steps.rstrip().replace('pulumi up', 'pulumi destroy')} --yes --skip-preview")
