"""A stack that a release's own code deploys, and what today's code then makes of it."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.rig.cache import sh
from tests.rig.plugin import SECRET, SIGNATURE
from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.support.triton import write_scale_model

_WITNESS = Path(__file__).with_name("witness")
_WRITE_PROJECT = """
import pathlib, sys, tritonup_cli.scaffold as scaffold
assert pathlib.Path(scaffold.__file__).parents[1] == pathlib.Path.cwd()
scaffold.write_project(pathlib.Path(sys.argv[1]))
"""
_ROLES = {"program": "pulumi-language-python-exec", "providers": "pulumi.dynamic"}


def write_old_project(code, workdir):
    """The files that the release's `tritonup init` writes, which users keep when they upgrade."""
    write_scale_model(workdir / "project/model_repository")
    sh(sys.executable, "-c", _WRITE_PROJECT, workdir / "project", cwd=code)
    return workdir


@dataclass
class OldStack:
    project: Project
    name: str
    running: Callable[[], dict]
    """For each thing that runs, a value that changes when it restarts."""
    leftovers: Callable[[], list]

    @contextmanager
    def run_by(self, code, roles=tuple(_ROLES)):
        """Have Pulumi's program and dynamic providers run this folder's code, and prove it."""
        log, before = self.project.workdir / "witness.jsonl", self.project.env
        log.write_text("")
        path = os.pathsep.join([str(_WITNESS), str(code)])
        self.project.env = before | {"PYTHONPATH": path, "WITNESS_LOG": str(log)}
        try:
            yield
        finally:
            self.project.env = before
        seen = [json.loads(line) for line in log.read_text().splitlines()]
        for role in roles:
            roots = {Path(file).parents[1] for command, file in seen if _ROLES[role] in command}
            assert roots == {code}, f"The {role} should have run {code}, and ran {roots}."

    def deploy(self, code):
        with self.run_by(code):
            self.project.up(self.name)

    def upgrade(self, code=CHECKOUT):
        """Run a later version's `up`, and return its preview."""
        with self.run_by(code):
            preview = self.project.pulumi("preview", "--json", "--stack", self.name)
            self.project.up(self.name)
        return json.loads(preview.stdout)

    def resources(self):
        """Those of the state, by URN. A default provider's name is only its SDK's version."""
        found = json.loads(self.project.export(self.name))["deployment"].get("resources", [])
        return {one["urn"]: one for one in found if not is_default_provider(one["urn"])}

    def output_kinds(self):
        """Whether each output is secret. `pulumi stack output` prints only the plain ones."""
        [root] = [one for one in self.resources().values() if one["type"] == "pulumi:pulumi:Stack"]
        return {
            name: "secret"
            if isinstance(value, dict) and value.get(SIGNATURE) == SECRET
            else "plain"
            for name, value in root["outputs"].items()
        }

    def ask(self, *command):
        return json.loads(self.project.tritonup(*command, "--json", "--stack", self.name).stdout)


def is_default_provider(urn):
    *_, kind, name = urn.split("::")
    return kind.startswith("pulumi:providers:") and name.startswith("default")
