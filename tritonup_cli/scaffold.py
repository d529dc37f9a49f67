"""Write a new project."""

import re
import secrets
import shutil
import sys
from pathlib import Path

from tritonup.errors import TritonupError
from tritonup.repository.files import is_litter

_HERE = Path(__file__).parent
# A wheel carries the starter files inside this package; a checkout has them at its top.
_STARTER = _HERE / "starter" if (_HERE / "starter").is_dir() else _HERE.parent
_ENCRYPTION_KEYS = ("encryptionsalt:", "encryptedkey:", "secretsprovider:")
_IGNORED = (".venv", ".tritonup/", "__pycache__/")


def write_project(folder: Path) -> str:
    """Write a project into `folder` and return its name. No file there is overwritten.

    A `model_repository` that the folder already has takes the place of the examples.
    """
    if folder.exists() and not folder.is_dir():
        raise TritonupError(f"{folder} is a file. Name a folder.")
    for taken in ("Pulumi.yaml", "__main__.py", "stacks"):
        if (folder / taken).exists():
            raise TritonupError(f"{folder / taken} exists already. Choose another folder.")
    name = _unique_name(folder)
    own_models = (folder / "model_repository").exists()
    (folder / "stacks").mkdir(parents=True)
    for stack in sorted((_STARTER / "stacks").glob("Pulumi.*.yaml")):
        text = _stack_text(stack.read_text(encoding="utf-8"), name, own_models=own_models)
        (folder / "stacks" / stack.name).write_text(text, encoding="utf-8")
    if not own_models:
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


def _stack_text(text: str, name: str, *, own_models: bool) -> str:
    """A starter stack under the new name, without what using it in a checkout may have added."""
    kept = []
    for entry in re.split(r"(?m)^(?=\S|  [^\s-])", text):
        encrypted = entry.startswith(_ENCRYPTION_KEYS) or re.search(r"(?m)^\s+secure:", entry)
        if not encrypted and not (own_models and entry.startswith("  tritonup:models:")):
            kept.append(re.sub(r"^(  (?:# ?)?)tritonup:", rf"\g<1>{name}:", entry))
    return "".join(kept)


def _ignore(path: Path) -> None:
    before = path.read_bytes() if path.exists() else b""
    missing = [line.encode() for line in _IGNORED if line.encode() not in before.splitlines()]
    with path.open("ab") as file:
        file.write(b"\n" * (before[-1:] not in (b"", b"\n")) + b"".join(m + b"\n" for m in missing))
