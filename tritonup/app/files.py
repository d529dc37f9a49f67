"""What of a script's folder is shipped."""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tritonup.repository.files import Listing, list_files
from tritonup.repository.findings import error

MOST_BYTES = 20 * 10**9
_NEVER = (
    *("*.env", "Pulumi.yaml", "Pulumi.yml", "Pulumi.*.yaml", "Pulumi.*.yml", "Pulumi.*.json"),
    *("*.tfstate", "*.tfstate.backup", "*kubeconfig", "*kubeconfig.yaml", "*kubeconfig.yml"),
    *("id_rsa", "id_ecdsa", "id_ed25519", "*.log", "nohup.out", "node_modules"),
)
_IS_NEVER = re.compile("|".join(map(fnmatch.translate, _NEVER)))
# A folder with one of these is an environment, a Pulumi backend, or the logs of W&B's runs.
_TELLTALES = ("pyvenv.cfg", "conda-meta", ".pulumi/meta.yaml", "latest-run")


def shipped(folder: Path, exclude: Sequence[str] = ()) -> Listing:
    """The files below `folder` that travel. `exclude` has patterns of names, or of paths."""
    patterns = [pattern.removeprefix("./").rstrip("/") for pattern in exclude]

    def skip(path: str) -> bool:
        name = path.rpartition("/")[2]
        for pattern in patterns:
            if fnmatch.fnmatchcase(path if "/" in pattern else name, pattern.lstrip("/")):
                return True
        return _stays_here(folder / path) or (
            (folder / path).is_symlink() and _stays_here(Path(os.path.realpath(folder / path)))
        )

    listing = list_files(folder, skip=skip)
    if (size := sum(status.st_size for status in listing.files.values())) > MOST_BYTES:
        largest = max(listing.files, key=lambda path: listing.files[path].st_size)
        cause = f"It holds {size / 1e9:.0f} GB, and an app's limit is {MOST_BYTES // 10**9} GB."
        fix = f"Name what the script does not need in `appExclude`. The largest file is {largest}."
        listing.findings.append(error(folder, cause, fix))
    return listing


def _stays_here(path: Path) -> bool:
    if path.name.startswith("."):
        # An empty one, such as `.project-root`, is a marker and can hold no secret.
        return not os.path.isfile(path) or path.stat().st_size > 0  # noqa: PTH113 (never raises)
    return bool(_IS_NEVER.match(path.name)) or any(os.path.lexists(path / t) for t in _TELLTALES)
