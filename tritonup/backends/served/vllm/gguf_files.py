"""Finds the files of a GGUF model, by any name that vLLM takes for one.

It also runs alone, to fill a host's cache, so it imports nothing of its own package.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_FILE = re.compile(rf"({_REPOSITORY})/(.+\.gguf)")
_QUANTIZATION = r":([A-Za-z0-9_+-]+)"
_PART = re.compile(r"(.*-)[0-9]{5}(-of-([0-9]{5})\.gguf)")
_SECONDS = 30


class NoSuchFile(ValueError):
    """The place is there, and has no one file of that name."""


@dataclass(frozen=True)
class OnHub:
    """`OWNER/NAME/FILE.gguf` or `OWNER/NAME:QUANTIZATION`."""

    repository: str
    file: str = ""
    quantization: str = ""

    def names(self, revision: str | None, token: str | None = None) -> list[str]:
        """The file's name, or those of its parts."""
        from huggingface_hub import HfApi

        if self.file:
            return parts(self.file)
        about = HfApi(token=token).model_info(self.repository, revision=revision, timeout=_SECONDS)
        return choose((file.rfilename for file in about.siblings or ()), self.quantization)

    def download(self, revision: str | None, cache: str | None = None) -> list[Path]:
        """These files and no others. The cache answers when the Hub cannot."""
        from huggingface_hub import hf_hub_download

        try:
            names = self.names(revision)
        except Exception:  # The Hub client's errors change with its HTTP library.
            if found := self.cached(revision, cache):
                return found
            raise
        return [
            Path(hf_hub_download(self.repository, name, revision=revision, cache_dir=cache))
            for name in names
        ]

    def cached(self, revision: str | None, cache: str | None = None) -> list[Path]:
        """The files, if all are in the cache. It asks nobody."""
        from huggingface_hub import constants

        root = Path(cache or os.environ.get("HF_HUB_CACHE") or constants.HF_HUB_CACHE)
        root = root.expanduser() / f"models--{self.repository.replace('/', '--')}"
        try:
            branch = root / "refs" / (revision or "main")
            commit = branch.read_text().strip() if branch.is_file() else revision or "main"
            folder = root / "snapshots" / commit
            names = parts(self.file) if self.file else choose(_below(folder), self.quantization)
            paths = [folder / name for name in names]
            return paths if all(path.is_file() for path in paths) else []
        except (OSError, ValueError):
            return []


def on_hub(model: str) -> OnHub | None:
    """What the name means if it is no path here."""
    if match := _FILE.fullmatch(model):
        return OnHub(match[1], file=match[2])
    if match := re.fullmatch(rf"({_REPOSITORY}){_QUANTIZATION}", model):
        return OnHub(match[1], quantization=match[2])
    return None


def split_quantization(model: str) -> tuple[str, str]:
    """The two halves of `PLACE:QUANTIZATION`; without the second, the whole and nothing."""
    match = re.fullmatch(rf"(.+){_QUANTIZATION}", model)
    return (match[1], match[2]) if match else (model, "")


def on_disk(model: str) -> list[Path]:
    """The files that a file's path or `FOLDER:QUANTIZATION` means; none for any other name."""
    place, quantization = split_quantization(model)
    if Path(model).is_file():
        return [Path(part) for part in parts(model)]
    if quantization and Path(place).is_dir():
        return [Path(place, name) for name in choose(_below(Path(place)), quantization)]
    return []


def parts(name: str) -> list[str]:
    """All the files of a split model, given one. A file that is not split is alone."""
    if not (match := _PART.fullmatch(name)) or not int(match[3]):
        return [name]
    return [f"{match[1]}{number:05}{match[2]}" for number in range(1, int(match[3]) + 1)]


def choose(names: Iterable[str], quantization: str) -> list[str]:
    """The one model of that quantization among these files."""
    # An image projector lies beside its model, and has a quantization in its name too.
    models = sorted(n for n in names if n.endswith(".gguf") and "mmproj" not in n.lower())
    ending = rf"(^|[-._/]){re.escape(quantization)}(-[^/]*)?\.gguf$"
    found = {parts(name)[0] for name in models if re.search(ending, name, re.IGNORECASE)}
    # As in vLLM, the plainest name wins: `Q4_K_XL` is not `UD-Q4_K_XL` where both exist.
    if best := min(found, key=lambda name: (Path(name).name.count("-"), name), default=None):
        return parts(best)
    shown = ", ".join(models[:30]) or "none"
    raise NoSuchFile(f"It has no GGUF file for {quantization}. Its GGUF files are: {shown}.")


def _below(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*.gguf")]
