"""This computer's programs, and Pulumi's view of the stack."""

import re
import shutil

from provisioning import rsync
from tritonup.commands import run
from tritonup.errors import TritonupError
from tritonup.ops.checkup import Checkup, Doubt
from tritonup.stack import Stack, private_backend
from tritonup.stack.pulumi_cli import find_pulumi

_OLDEST_TESTED = (3, 125)


def pulumi_cli() -> str:
    path = find_pulumi()
    version = run([path, "version"], doing="run Pulumi", timeout=60).strip().split("\n")[0]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_TESTED:
        raise Doubt(f"{path} is {version}, and tritonup is tested from 3.125 on. Upgrade it.")
    host = "pulumi-language-python"
    if not (path.resolve().with_name(host).exists() or shutil.which(host)):
        raise Doubt(
            f"{path} has no `{host}` beside it, which runs the program. With conda, install "
            "`pulumi-sdk-python` too."
        )
    return f"{version}, at {path}"


def copying(*, own_key: bool, needed: bool = True) -> str:
    """The programs that take the models to a host."""
    if lack := rsync.lacking(own_key=own_key):
        raise (TritonupError if needed else Doubt)(lack)
    said = run(["rsync", "--version"], doing="run rsync", timeout=30)
    others = ", ".join(f"`{name}`" for name in rsync.programs(own_key=own_key)[1:])
    return f"{' '.join(said.split()[:3])}, with {others}"


def state(checkup: Checkup, stack: Stack) -> str:
    """Whether Pulumi has the stack, and can decrypt it."""
    env = stack.environment()
    if not (env.get("PULUMI_BACKEND_URL") or private_backend.user_has_login()):
        make = "`make up` in a checkout, " if stack.name == "local" else ""
        raise TritonupError(
            f"Pulumi has no backend for `{stack.name}`. Run {make}`pulumi login`, or "
            "`pulumi login --local` to keep the state on this computer."
        )
    try:
        checkup.outputs = stack.outputs()
    except TritonupError as error:
        if "no stack named" in str(error):
            raise TritonupError(
                f"Pulumi has no stack `{stack.name}` yet. Run `pulumi stack init {stack.name}`."
            ) from None
        raise
    deployed = checkup.outputs.get("release")
    return f"`{stack.name}` serves {f'the release {deployed}' if deployed else 'nothing yet'}"
