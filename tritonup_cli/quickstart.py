"""What `make setup`, `make up` and `make down` do once the environment exists."""

import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tritonup.app.release import release_of
from tritonup.client import connect
from tritonup.errors import TritonupError
from tritonup.proof import prove
from tritonup.redaction import redact
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack import Stack, private_backend
from tritonup.stack.pulumi_cli import ensure_pulumi, find_pulumi

_STACK = "local"
_TRY = {
    "linear_regression_model": "3.5",
    "sentiment": "A joy to use.",
    "smollm": "The three primary colors are",
    "word_count": "one two three",
}


def setup(project: ProjectFiles) -> None:
    ensure_pulumi(print)
    private_backend.prepare(project, _STACK)


def up(project: ProjectFiles) -> None:
    setup(project)
    _pulumi(project, "up")
    stack = Stack(project, _STACK)
    settings, outputs = stack.settings(), stack.outputs()
    release = release_of(settings, project.root)
    print(f"\nTriton serves release {outputs['release']} at {outputs['httpUrl']}\n")
    with connect(outputs) as client:
        for answer in prove(client, release):
            print(f"{answer.model} ({outputs['engines'][answer.model]})")
            print(f"  asked     {answer.request}\n  answered  {answer.response}")
    print("\nTry next:\n  . .tritonup/env    # puts tritonup, pulumi and this stack in your shell")
    for name in outputs["models"] if release.app else (m.name for m in release.entry_points):
        print(f"  {shlex.join(['tritonup', 'infer', name, _TRY.get(name, 'VALUE')])}")
    print(f"  curl {outputs['metricsUrl']}\n  make down")


def down(project: ProjectFiles) -> None:
    if private_backend.holds(project, _STACK):
        _pulumi(project, "destroy")
    else:
        print("`make up` has started nothing here.")


def _pulumi(project: ProjectFiles, verb: str) -> None:
    config = private_backend.config_file(project, _STACK)
    options = ["--stack", _STACK, "--config-file", str(config), "--yes", "--skip-preview"]
    # Line by line, since the interactive display holds a provider's progress back.
    options += ["--non-interactive", "--suppress-outputs", "--suppress-progress"]
    # Else Pulumi first downloads the plugins of both clouds, which this stack does not use.
    env = os.environ | {"PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true"}
    with subprocess.Popen([find_pulumi(), verb, *options], env=env, cwd=project.root) as pulumi:
        while pulumi.returncode is None:
            # Pulumi gets the Ctrl-C too, and must be left to save its state.
            with suppress(KeyboardInterrupt):
                pulumi.wait()
    if pulumi.returncode:
        sys.exit(1)


def main(verb: str) -> None:
    try:
        project = ProjectFiles.find(Path.cwd())
        private = private_backend.environment(project)
        os.environ.clear()
        os.environ.update(private)
        {"setup": setup, "up": up, "down": down}[verb](project)
    except TritonupError as error:
        sys.exit(f"error: {redact(str(error))}")


if __name__ == "__main__":
    main(sys.argv[1])
