"""Find or install the Pulumi CLI."""

import os
import shutil
import sys
from pathlib import Path

from tritonup import conda
from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError, TritonupError
from tritonup.progress import OnProgress

_BESIDE_PYTHON = Path(sys.executable).parent / "pulumi"
_BY_HAND = "Install it as https://www.pulumi.com/docs/install/ describes, and try again."


def find_pulumi() -> Path:
    """The `pulumi` beside this Python, or else on the PATH."""
    if found := _existing():
        return found
    raise TritonupError("The Pulumi CLI is not installed. `tritonup setup` installs it.")


def ensure_pulumi(report: OnProgress) -> Path:
    """A `pulumi`, installed if there is none, and linked beside this Python where that may be."""
    found = _existing() or _install(report)
    if not _BESIDE_PYTHON.exists() and os.access(_BESIDE_PYTHON.parent, os.W_OK):
        _BESIDE_PYTHON.unlink(missing_ok=True)
        _BESIDE_PYTHON.symlink_to(found)
    return found


def _existing() -> Path | None:
    found = shutil.which(_BESIDE_PYTHON) or shutil.which("pulumi")
    return Path(found).absolute() if found else None


def _install(report: OnProgress) -> Path:
    def build(folder: Path) -> None:
        if client := conda.client():
            report("Installing the Pulumi CLI from conda-forge")
            try:
                conda.create(client, folder, "pulumi-core", "pulumi-sdk-python")
                return
            except DeployError as error:
                report(str(error))
        report("Downloading the Pulumi CLI")
        _download(folder)

    return cached_folder("pulumi", build) / "bin" / "pulumi"


def _download(folder: Path) -> None:
    # In a process of its own, because the SDK's installer has no deadline.
    script = (
        "import sys; from pulumi.automation import PulumiCommand; "
        "PulumiCommand.install(root=sys.argv[1])"
    )
    try:
        run([sys.executable, "-c", script, folder], doing="download Pulumi", timeout=900)
    except DeployError as error:
        last_line = str(error).splitlines()[-1].strip()
        raise DeployError(f"Could not download the Pulumi CLI: {last_line}\n{_BY_HAND}") from None
