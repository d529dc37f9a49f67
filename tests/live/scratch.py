"""A project with a name, a state and a passphrase of its own, which outlives a failed clean-up."""

import json
import os
import secrets
import shlex
import signal
import subprocess
import threading
from contextlib import suppress

import yaml

from tests.support.environment import BIN
from tritonup.paths import state_dir
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import private_backend
from tritonup_cli.scaffold import write_project

_GRACE_SECONDS = 20


class CommandError(Exception):
    def __init__(self, message, output=""):
        super().__init__(message)
        self.output = output


def say(text):
    with suppress(OSError):  # The terminal may have been closed, and the clean-up must go on.
        print(text, flush=True)


class Scratch:
    def __init__(self, shipped_stack, settings):
        self.stack = f"live-{secrets.token_hex(4)}"
        # Not a temporary folder: a reboot must not take the only record of what was rented.
        self.folder = state_dir() / "live" / self.stack
        write_project(self.folder)
        project = ProjectFiles.find(self.folder)
        shipped = yaml.safe_load(project.stack_file(shipped_stack).read_text())["config"]
        prefix = f"{project.name}:"
        self.settings = {key.removeprefix(prefix): value for key, value in shipped.items()}
        # Its record outlasts `pulumi destroy`, and this stack's name is never used again.
        self.settings.pop("monthlyBudgetUsd", None)
        self.settings |= settings
        config = {k if ":" in k else prefix + k: value for k, value in self.settings.items()}
        project.stack_file(self.stack).write_text(yaml.safe_dump({"config": config}))
        private_backend.prepare(project, self.stack)
        self._env = private_backend.environment(project)
        self._env["PATH"] = f"{BIN}{os.pathsep}{self._env['PATH']}"
        self.recorded = set()
        """The type and id of each resource that the state has held."""

    @property
    def way_to_clean_up(self):
        return (
            f"  cd {shlex.quote(str(self.folder))} && . .tritonup/env\n"
            f"  pulumi cancel --yes --stack {self.stack}\n"
            f"  pulumi destroy --stack {self.stack}"
        )

    def read_state(self):
        """Adds to `recorded`, and returns the resources that the state has now."""
        state = json.loads(self.run("pulumi", "stack", "export", quiet=True))
        resources = state["deployment"].get("resources") or []
        self.recorded |= {(one["type"], one["id"]) for one in resources if "id" in one}
        return resources

    def run(self, *words, minutes=10, quiet=False, input=""):
        """Run a command on the stack. Returns its standard output, and shows it unless `quiet`."""
        command = [*words, "--stack", self.stack]
        if not quiet:
            say(f"$ {shlex.join(command)}")
        lines = []

        def relay():
            for line in process.stdout:
                lines.append(line)
                if not quiet:
                    say(line.rstrip())

        # In a session of its own, so that a second Ctrl-C cannot break off a destroy.
        process = subprocess.Popen(
            command,
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if quiet else subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        try:
            reader = threading.Thread(target=relay, daemon=True)
            reader.start()
            with suppress(BrokenPipeError), process.stdin:
                process.stdin.write(input)
            process.wait(minutes * 60)
        except subprocess.TimeoutExpired:
            raise CommandError(f"`{shlex.join(command)}` took over {minutes} minutes.") from None
        finally:
            _end(process)
        reader.join(_GRACE_SECONDS)
        output = "".join(lines)
        if process.returncode:
            raise CommandError(f"`{shlex.join(command)}` exited with {process.returncode}.", output)
        return output


def _end(process):
    """Pulumi gets some time to record what it was creating."""
    if process.poll() is None:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
