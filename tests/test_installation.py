"""The ways in which a newcomer gets from nothing to an answer, in the docs' own words."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.docs.reader import Reader
from tests.docs.terminal import Terminal
from tests.support.environment import BIN, CHECKOUT, scrubbed
from tests.support.triton import free_ports
from tritonup.targets.local import process

pytestmark = [
    pytest.mark.integration,
    pytest.mark.timeout(3600),  # On a slow link the first run downloads for a long time.
    pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's wheel needs Linux."),
    pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="Not a git checkout."),
]


@pytest.fixture
def env(tmp_path):
    """That of a user who has Python, and nothing of this checkout's environment."""
    folders = [folder for folder in os.environ["PATH"].split(os.pathsep) if folder != str(BIN)]
    env = scrubbed() | {
        "PATH": os.pathsep.join(folders),
        "PULUMI_HOME": str(tmp_path / "pulumi-home"),
        "XDG_STATE_HOME": str(tmp_path / "state"),
    }
    of_the_suite = ("MAKEFLAGS", "MAKELEVEL", "PYTHONDONTWRITEBYTECODE")
    for inherited in ("VIRTUAL_ENV", *of_the_suite):
        env.pop(inherited, None)
    return env


@pytest.fixture
def port():
    return free_ports()


@pytest.fixture
def shell(tmp_path, env):
    def run(text, cwd=tmp_path):
        done = subprocess.run(
            ["bash", "-ec", text], cwd=cwd, env=env, capture_output=True, text=True, input=""
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    yield run
    for server in (tmp_path / "state/tritonup/local").glob("*"):
        process.stop(server.name, grace=30)
        process.stop(f"{server.name}/openai", grace=0)


@pytest.fixture
def clone(tmp_path, shell, port):
    """The working tree as a repository of its own, with the local stack on free ports."""
    clone = tmp_path / "clone"
    for name in shell("git ls-files -z -co --exclude-standard", CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, clone / name)
    stack = shell("git show HEAD:stacks/Pulumi.local.yaml", CHECKOUT)
    (clone / "stacks/Pulumi.local.yaml").write_text(f"{stack}  tritonup:port: {port}\n")
    for example in (clone / "examples").glob("*.py"):
        example.write_text(re.sub(*moved_to(port), example.read_text()))
    shell(
        "git init -q; git add .; git -c user.name=t -c user.email=t@example.com commit -qm t", clone
    )
    return clone


def moved_to(port):
    return r"(?<=localhost:)800([012])", lambda found: str(port + int(found[1]))


def assert_the_examples_answer(shell, folder, before):
    def infer(arguments):
        return json.loads(shell(f"{before}; tritonup infer --json {arguments}", folder))

    assert infer("linear_regression_model 3")["output"] == [[pytest.approx(7, abs=0.1)]]
    assert infer("sentiment 'A joy to use.'")["probs"][0][1] > 0.9
    assert "Paris" in infer("smollm 'The capital of France is' --max-tokens 8")["text_output"]


def test_the_readme_and_the_pages_for_the_local_stack_work_in_a_fresh_clone(
    tmp_path, env, shell, clone, port
):
    login = tmp_path / "pulumi-home/credentials.json"
    login.parent.mkdir()
    login.write_text(own := json.dumps({"current": f"file://{tmp_path}"}))
    env = env | {"PULUMI_CONFIG_PASSPHRASE": "mine", "PYTHON": sys._base_executable}

    with Terminal(tmp_path / "terminal", clone, env) as terminal:
        reader = Reader("clone", terminal, edits=dict([moved_to(port)]))
        printed = reader.read(through="make up")
        for shown in ('{"output": [[', '{"probs": [[', '{"text_output'):
            assert f"answered  {shown}" in printed
        assert "tritonup infer sentiment" in printed
        assert_the_examples_answer(shell, clone, "PATH=$PWD/.venv/bin:$PATH")
        assert shell("git status --porcelain", clone) == ""

        assert "4 unchanged" in reader.read(through="pulumi up")
        assert "4 deleted" in reader.read(through="make down")
        reader.read()
    assert "Paris" in reader.printed("/generate")
    assert "0 of 2 failed" in reader.printed("infer_file(")
    assert len((clone / "replies.jsonl").read_text().splitlines()) == 2
    assert login.read_text() == own


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_tritonup_serves_from_a_new_project(tmp_path, env, shell, clone, source):
    package = f"git+file://{clone}"
    if source == "wheel":
        shell(f"{BIN}/uv build -q --wheel --out-dir dist {clone}")
        package = f"{tmp_path}/dist/*.whl"
    before = f". {tmp_path}/tritonup-env/bin/activate"
    if source == "wheel":  # This user has a backend, and the other has never used Pulumi.
        env |= {"PULUMI_BACKEND_URL": f"file://{tmp_path}", "PULUMI_CONFIG_PASSPHRASE": "mine"}
    edits = {
        # With uv, which builds an environment in seconds. The test above installs with pip.
        "^python3 -m venv": f"{BIN}/uv venv -q --python {sys._base_executable}",
        r"^pip install \.": f"{BIN}/uv pip install -q -c {clone}/requirements.lock {package}",
        "~/serving": "'my models'",
        "~": str(tmp_path),
    }
    with Terminal(tmp_path / "terminal", tmp_path, env) as terminal:
        reader = Reader("installed", terminal, edits=edits)
        reader.read(through="pip install")
        shutil.rmtree(clone)
        steps = reader.read().partition("Next:\n")[2]
    assert steps.endswith("  pulumi up --stack local\n")
    assert (". .tritonup/env" in steps) == (source == "git")
    shell(f"{before}\n{steps.rstrip()} --yes --skip-preview")
    assert_the_examples_answer(shell, tmp_path / "my models", before)
    shell(f"{before}\n{steps.rstrip().replace('pulumi up', 'pulumi destroy')} --yes --skip-preview")
