"""A scratch Pulumi project, driven through the real `pulumi` and `tritonup` commands."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.environment import scrubbed
from tritonup.settings.stack_file import ProjectFiles
from tritonup_cli.scaffold import write_project


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        return self.stdout + self.stderr


class Project:
    """`workdir` gets the project (`.path`), a file backend and a Pulumi home."""

    def __init__(self, workdir, env=None):
        self.workdir = Path(workdir)
        self.path = self.workdir / "project"
        (self.workdir / "backend").mkdir(parents=True, exist_ok=True)
        self.env = scrubbed() | {
            "PULUMI_BACKEND_URL": f"file://{self.workdir / 'backend'}",
            "PULUMI_CONFIG_PASSPHRASE": "only-for-tests",
            "PULUMI_HOME": str(self.workdir / "pulumi-home"),
            "XDG_STATE_HOME": str(self.workdir / "state"),
            **(env or {}),
        }
        self.log = ""  # All that the commands printed, to search for secrets.
        if not (self.path / "Pulumi.yaml").exists():
            write_project(self.path)
        self.files = ProjectFiles.find(self.path)
        self.name = self.files.name
        self.models = self.path / "model_repository"

    def run(self, *command, check=True, timeout=1200, env=None, input=None):
        done = subprocess.run(
            [str(word) for word in command],
            cwd=self.path,
            env=self.env | (env or {}),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        result = Result(done.returncode, done.stdout, done.stderr)
        if command[:2] == ("tritonup", "env"):  # It is asked for the key.
            self.log += result.stderr
        elif "--show-secrets" not in command:
            self.log += result.output
        assert not check or result.code == 0, f"{command} exited {result.code}:\n{result.output}"
        return result

    def pulumi(self, *arguments, **options):
        return self.run("pulumi", "--non-interactive", *arguments, **options)

    def tritonup(self, *arguments, **options):
        return self.run("tritonup", *arguments, **options)

    def init_stack(self, stack, **settings):
        """The OpenAI front, which takes time to start, is off unless `settings` has `openai`."""
        self.pulumi("stack", "init", stack)
        off = {} if "openai" in settings else {"openai": None, "modelAliases": None}
        self.configure(stack, **off | settings)

    def configure(self, stack, **settings):
        """Edit the stack's file, which is quicker than `pulumi config`. `None` removes a key."""
        path = self.files.stack_file(stack)
        content = (yaml.safe_load(path.read_text()) if path.exists() else None) or {}
        config = content.setdefault("config", {})
        for key, value in settings.items():
            full_key = key if ":" in key else f"{self.name}:{key}"
            config.pop(full_key, None)
            if value is not None:
                config[full_key] = value
        path.write_text(yaml.safe_dump(content))

    def set_secret(self, stack, key, value):
        self.pulumi("config", "set", "--stack", stack, "--secret", "--path", key, input=value)

    def up(self, stack, *arguments, **options):
        return self.pulumi("up", "--yes", "--skip-preview", "--stack", stack, *arguments, **options)

    def destroy(self, stack, **options):
        return self.pulumi("destroy", "--yes", "--skip-preview", "--stack", stack, **options)

    def outputs(self, stack):
        command = ("stack", "output", "--json", "--show-secrets", "--stack", stack)
        return json.loads(self.pulumi(*command).stdout)

    def export(self, stack):
        """The state as text, with its secrets encrypted."""
        return self.pulumi("stack", "export", "--stack", stack).stdout
