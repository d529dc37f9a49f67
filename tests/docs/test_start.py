"""The start pages, typed in as they stand by a reader who has never used Pulumi."""

import json
import shutil
import sys

import pytest

from tests.docs.blocks import blocks
from tests.docs.reader import Reader
from tests.docs.terminal import Terminal
from tests.docs.twins import write_twin, write_twins
from tests.rig import projects
from tests.support.environment import CHECKOUT
from tests.support.triton import free_ports
from tritonup.settings.stack_file import ProjectFiles

pytestmark = pytest.mark.integration


def shown_numbers():
    page = (CHECKOUT / "docs/start/your-own-model.md").read_text()
    [shown] = [block.text for block in blocks("", page) if block.language == "console"]
    return json.loads(f"[{shown.partition('[[')[2].partition(', ...')[0]}]")


def embedding(printed):
    return json.loads(printed.removeprefix("embedding: "))[0]


def test_the_start_pages_take_a_new_model_from_init_to_a_droplet(rig):
    api, home = rig.digitalocean, rig.new_workdir()
    api.flavour = "preinstalled"
    env = projects.new_project(home, api).env
    for name in ("PULUMI_BACKEND_URL", "PULUMI_CONFIG_PASSPHRASE", "DIGITALOCEAN_TOKEN"):
        del env[name]  # The pages set these.
    (home / "tritonup-env").symlink_to(sys.prefix)
    # Both stand for the reader's home folder, and neither fits a step of your-own-model.md.
    edits = {"~/": f"{home}/", "^pulumi login --local": f"pulumi login file://{home}"}
    answers = {"DIGITALOCEAN_TOKEN": api.token, "guardToken": api.guard_token}

    with Terminal(home / "terminal", home, env) as terminal:
        assert ". .tritonup/env" in terminal.run("tritonup init serving")
        files = ProjectFiles.find(home / "serving")
        write_twins(files.root / "model_repository")
        with files.stack_file("local").open("a") as stack:
            stack.write(f"  {files.name}:port: {free_ports()}\n")
        reader = Reader("start", terminal, edits=edits, answers=answers)
        try:
            assert reader.read(through="tritonup infer sentiment").startswith("probs: [[")
            vector = embedding(reader.read(through="tritonup infer embed"))
            assert len(vector) == 384
            assert vector[:4] == pytest.approx(shown_numbers(), abs=0.005)  # Allows for bfloat16.
            assert "Deleted" in reader.read(through="tritonup remove")
        finally:
            terminal.run(f"cd {files.root}; . .tritonup/env; pulumi destroy -fy --stack local")

        shutil.rmtree(files.root / "model_repository/embed")
        write_twin(files.root / "model_repository", "embed")
        terminal.env = env | {"PWD": str(home), "PULUMI_SKIP_CONFIRMATIONS": "true"}
        assert "$565 a month" in reader.read(through="pulumi up")
        assert embedding(reader.read(through="tritonup infer embed")) == [13, 4]
        reader.read()
    assert '"name":"embedding"' in reader.printed("curl --cacert")
    assert api.leftovers(tags=True) == []


@pytest.mark.exhaustive
def test_the_next_morning_a_teardown_has_kept_the_key_and_the_ca_and_destroy_has_not(rig):
    api = rig.digitalocean
    api.flavour = "preinstalled"
    project = rig.project("do-gpu", config={"models": ["sentiment"]})
    write_twins(project.models)

    def up():
        project.up("do-gpu")
        return project.outputs("do-gpu")

    def kept(before, after):
        return [name for name in ("dropletId", "apiKey", "caCert") if before[name] == after[name]]

    first = up()
    api.remove_droplet(int(first["dropletId"]))
    assert kept(first, second := up()) == ["apiKey", "caCert"]
    project.destroy("do-gpu")
    assert kept(second, up()) == []
    project.destroy("do-gpu")
