"""Write a new project."""

import re
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tritonup.errors import TritonupError
from tritonup.repository.files import is_litter
from tritonup.settings.models_list import as_yaml

_HERE = Path(__file__).parent
# A wheel carries the starter files inside this package; a checkout has them at its top.
_STARTER = _HERE / "starter" if (_HERE / "starter").is_dir() else _HERE.parent
_ENCRYPTION_KEYS = ("encryptionsalt:", "encryptedkey:", "secretsprovider:")
_IGNORED = (".venv", ".tritonup/", "__pycache__/")
_WRITTEN = (
    *("Pulumi.yaml", "__main__.py", "stacks", "model_repository"),
    *(".gitignore", ".venv", ".tritonup"),
)


def require_room(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise TritonupError(f"{folder} is a file. Name a folder.")
    for taken in ("Pulumi.yaml", "__main__.py", "stacks"):
        if (folder / taken).exists():
            raise TritonupError(f"{folder / taken} exists already. Choose another folder.")


@contextmanager
def undone_on_failure(folder: Path) -> Iterator[None]:
    """Leave no half of a project, beside which a second try would refuse to write."""
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    new = [folder / name for name in _WRITTEN if not (folder / name).exists()]
    ignore = folder / ".gitignore"
    ignored = ignore.read_bytes() if ignore.is_file() else None
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in new:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink(missing_ok=True)
            if ignored is not None:
                ignore.write_bytes(ignored)
            for path in new_folders:
                path.rmdir()
        raise


def write_project(folder: Path, *, only: str | None = None) -> str:
    """Write a project into `folder` and return its name. No file there is overwritten.

    A `model_repository` that the folder already has takes the place of the examples. So does
    the model `only`, which the stacks then list, and which the caller adds.
    """
    require_room(folder)
    name = _unique_name(folder)
    own_models = (folder / "model_repository").exists()
    (folder / "stacks").mkdir(parents=True)
    for stack in sorted((_STARTER / "stacks").glob("Pulumi.*.yaml")):
        text = _stack_text(stack.read_text(encoding="utf-8"), name, only, own_models=own_models)
        (folder / "stacks" / stack.name).write_text(text, encoding="utf-8")
    if not (own_models or only):
        shutil.copytree(
            _STARTER / "model_repository",
            folder / "model_repository",
            ignore=lambda _, names: list(filter(is_litter, names)),
            copy_function=shutil.copyfile,
        )
    shutil.copyfile(_STARTER / "__main__.py", folder / "__main__.py")
    project = (_STARTER / "Pulumi.yaml").read_text(encoding="utf-8")
    (folder / "Pulumi.yaml").write_text(re.sub(r"(?m)^name: .*", f"name: {name}", project))
    _ignore(folder / ".gitignore")
    link_environment(folder)
    return name


def link_environment(folder: Path) -> None:
    """Have Pulumi run the project with this Python, by a link that keeps paths out of git."""
    link = folder / ".venv"
    if not link.exists():
        link.unlink(missing_ok=True)
        link.symlink_to(sys.prefix, target_is_directory=True)


def _unique_name(folder: Path) -> str:
    # Two projects of one name on a backend share stacks, and would destroy each other's resources.
    stem = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:20].strip("-")
    return f"{stem or 'tritonup'}-{secrets.token_hex(3)}"


def _stack_text(text: str, name: str, only: str | None, *, own_models: bool) -> str:
    """A starter stack under the new name, without what using it in a checkout may have added."""
    kept = []
    for entry in re.split(r"(?m)^(?=\S|  [^\s-])", text):
        encrypted = entry.startswith(_ENCRYPTION_KEYS) or re.search(r"(?m)^\s+secure:", entry)
        if only and entry.startswith("  tritonup:models:"):
            entry = f"  tritonup:models:\n    - {as_yaml(only)}\n"
        # These name the examples, which the project then lacks.
        stale = own_models and entry.startswith("  tritonup:models:")
        stale = stale or ((own_models or only) and entry.startswith("  tritonup:modelAliases:"))
        if not encrypted and not stale:
            kept.append(re.sub(r"^(  (?:# ?)?)tritonup:", rf"\g<1>{name}:", entry))
    return "".join(kept)


def _ignore(path: Path) -> None:
    before = path.read_bytes() if path.exists() else b""
    missing = [line.encode() for line in _IGNORED if line.encode() not in before.splitlines()]
    with path.open("ab") as file:
        file.write(b"\n" * (before[-1:] not in (b"", b"\n")) + b"".join(m + b"\n" for m in missing))
