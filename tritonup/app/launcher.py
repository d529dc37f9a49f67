"""The files that tritonup adds to an app, and the command that runs them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from tritonup.repository.files import ModelFile

FOLDER = ".tritonup"
INSTALL = Path(__file__).parent / "inside/install.sh"

_PACKAGE = Path(__file__).parents[1]
_SHARED = (_PACKAGE / "model_processes.py", _PACKAGE / "ops/scrub.py")
_CACHE = "PYTRITON_TRITON_CONFIG_CACHE_CONFIG_0"  # A script's own `cache_config` wins over it.
_ENTRIES = {
    "__main__.py": "import pathlib, sys\nfrom tritonup.app.inside.supervisor import main\n"
    "sys.exit(main(pathlib.Path(__file__).resolve().parent))\n",
    "sitecustomize.py": "from tritonup.app.inside.hooks import install\ninstall()\n",
    **dict.fromkeys((f"tritonup/{name}__init__.py" for name in ("", "app/", "ops/")), ""),
}


def launcher_files(
    script: str,
    args: Sequence[str],
    requirements: Sequence[str],
    empty: Sequence[str] = (),
    *,
    cache_bytes: int = 0,
) -> list[ModelFile]:
    """They are part of the release, so that going back to one starts it as it started before.

    `empty` has the app's folders without a shipped file, such as `logs`: only files travel.
    `cache_bytes` turns the response cache on.
    """
    contents = {name: text.encode() for name, text in _ENTRIES.items()}
    if cache_bytes:
        default = f"import os\nos.environ.setdefault({_CACHE!r}, 'local,size={cache_bytes}')\n"
        contents["__main__.py"] = default.encode() + contents["__main__.py"]
    for path in (*sorted(_PACKAGE.glob("app/inside/*.py")), *_SHARED):
        contents[f"tritonup/{path.relative_to(_PACKAGE).as_posix()}"] = _portable(path)
    contents["install.sh"] = _portable(INSTALL)
    contents["requirements.txt"] = "".join(f"{line}\n" for line in requirements).encode()
    app = {"script": script, "args": list(args), "empty": list(empty)}
    contents["app.json"] = json.dumps(app).encode()
    return [ModelFile.of_bytes(f"{FOLDER}/{name}", content) for name, content in contents.items()]


def command(
    python: str | PurePath, files: str | PurePath, *, address: str, port: int, hide: Iterable[str]
) -> list[str]:
    """What serves the app whose release lies in `files`. `hide` names the secret variables."""
    options = [f"--address={address}", f"--port={port}", *(f"--hide={n}" for n in sorted(hide))]
    return [str(python), "-B", f"{files}/{FOLDER}", *options]


def _portable(path: Path) -> bytes:
    """The same bytes from any checkout, whatever its line ends."""
    return path.read_text(encoding="utf-8").encode()
