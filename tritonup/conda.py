"""Install programs from conda-forge with whichever client this computer has."""

import shutil
from pathlib import Path

from tritonup.commands import run


def client() -> str | None:
    """The path of micromamba, mamba or conda."""
    return next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)


def create(client: str, prefix: Path, *packages: str) -> None:
    """Make an environment in `prefix` that holds `packages`."""
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    run(
        [client, "create", *options, "--prefix", prefix, *packages],
        doing=f"install {' and '.join(packages)} from conda-forge",
        timeout=1800,
    )
