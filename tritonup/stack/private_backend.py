"""A Pulumi backend inside the project, so that the local stack needs no login and alters none."""

import json
import os
import re
import secrets
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from tritonup.commands import run
from tritonup.settings.stack_file import ProjectFiles
from tritonup.stack.pulumi_cli import find_pulumi


def user_has_login() -> bool:
    """Whether the user is logged in to a backend of their own."""
    if os.environ.get("PULUMI_ACCESS_TOKEN"):
        return True
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    try:
        return bool(json.loads((home / "credentials.json").read_bytes()).get("current"))
    except (OSError, ValueError):
        return False


def forget_others(project: ProjectFiles) -> None:
    """Undo, for this process, what the shell has read from another project's `.tritonup/env`."""
    own = _variables(project)
    url = os.environ.get("PULUMI_BACKEND_URL", "")
    if url.endswith("/.tritonup/state") and url != own["PULUMI_BACKEND_URL"]:
        for name in own:
            os.environ.pop(name, None)


def holds(project: ProjectFiles, stack: str) -> bool:
    """Whether the private backend has a stack of this name."""
    return (_folder(project) / "state/.pulumi/stacks" / project.name / f"{stack}.json").exists()


def is_in(env: Mapping[str, str], project: ProjectFiles) -> bool:
    """Whether this environment points Pulumi at the private backend."""
    return env.get("PULUMI_BACKEND_URL") == _variables(project)["PULUMI_BACKEND_URL"]


def environment(project: ProjectFiles) -> dict[str, str]:
    """This process's environment, with Pulumi pointed at the private backend."""
    inherited = {k: v for k, v in os.environ.items() if k != "PULUMI_CONFIG_PASSPHRASE"}
    return inherited | _variables(project) | {"PULUMI_SKIP_UPDATE_CHECK": "true"}


def prepare(project: ProjectFiles, stack: str) -> Path:
    """Make the backend and `stack` where missing. Return the script that points a shell at them."""
    folder = _folder(project)
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder / "state").mkdir(exist_ok=True)
    passphrase = folder / "passphrase"
    if not passphrase.exists():
        passphrase.touch(mode=0o600)
        passphrase.write_text(secrets.token_urlsafe(32))
    script = folder / "env"
    lines = [f"export {name}={shlex.quote(value)}" for name, value in _variables(project).items()]
    lines += ["unset PULUMI_CONFIG_PASSPHRASE"]
    lines += [f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"']
    script.write_text("\n".join(lines) + "\n")
    if not holds(project, stack):
        # From a scratch folder, because Pulumi writes its salt into the stack's file.
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "Pulumi.yaml").write_text(f"name: {project.name}\nruntime: python\n")
            run(
                [find_pulumi(), "stack", "init", stack, "--no-select", "--non-interactive"],
                doing=f"create the stack `{stack}`",
                timeout=120,
                env=environment(project),
                cwd=Path(scratch),
            )
    return script


def config_file(project: ProjectFiles, stack: str) -> Path:
    """A file to pass as `--config-file`, which takes Pulumi's salt in the tracked file's place."""
    original = project.stack_file(stack)
    content = original.read_bytes()
    if re.search(rb"(?m)^\s+secure:", content):
        return original  # Its secrets need its salt.
    copy = _folder(project) / original.name
    # A salt that is there may belong to someone else's passphrase.
    copy.write_bytes(re.sub(rb"(?m)^encryptionsalt:.*\n?", b"", content))
    return copy


def _folder(project: ProjectFiles) -> Path:
    return project.root.resolve() / ".tritonup"


def _variables(project: ProjectFiles) -> dict[str, str]:
    return {
        "PULUMI_BACKEND_URL": (_folder(project) / "state").as_uri(),
        "PULUMI_CONFIG_PASSPHRASE_FILE": str(_folder(project) / "passphrase"),
        # Pulumi records each backend that it uses among the credentials.
        "PULUMI_CREDENTIALS_PATH": str(_folder(project)),
    }
