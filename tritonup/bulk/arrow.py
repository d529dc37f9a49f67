"""pyarrow, which takes nearly 200 MB and is therefore installed with the first Parquet file."""

import importlib
import logging
import shlex
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tritonup.bulk.options import BulkError
from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError

REQUIREMENT = "pyarrow>=17"


def load_pyarrow() -> Any:
    """It goes into the cache, since tritonup's own environment may be read-only or shared."""
    if not find_spec("pyarrow"):
        name = f"pyarrow/{sys.implementation.cache_tag}-{sysconfig.get_platform()}"
        try:
            sys.path.append(str(cached_folder(name, _install)))
        except (DeployError, OSError) as error:
            raise BulkError(
                f"Parquet needs the package pyarrow. {error}\nInstall it with "
                f"`{shlex.quote(sys.executable)} -m pip install pyarrow`."
            ) from None
        importlib.invalidate_caches()
    importlib.import_module("pyarrow.parquet")
    return importlib.import_module("pyarrow")


def _install(folder: Path) -> None:
    logging.getLogger(__name__).warning("Installing pyarrow into %s, for Parquet files.", folder)
    pip = [sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
    how = ["--no-user", "--no-deps", "--no-compile", "--only-binary", ":all:"]
    run([*pip, *how, "--target", folder, REQUIREMENT], doing="install it", timeout=900)
