"""A Hugging Face model that has been downloaded. Its files travel with the release."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tritonup.add.draft import AddError
from tritonup.add.pretrained import MOST_JSON_BYTES, Pretrained
from tritonup.check.formats import PLACEHOLDERS, ModelFormat, sniff
from tritonup.repository.files import list_files

_PLACE = "weights"
_WEIGHTS = (".safetensors", ".bin")


@dataclass(kw_only=True)
class FolderModel(Pretrained):
    folder: Path
    broken: frozenset[str] = frozenset()
    """Links that lead nowhere, and files that cannot be read."""

    @classmethod
    def find(cls, folder: Path) -> "FolderModel":
        folder = _snapshot(folder)
        listing = list_files(folder)
        if listing.findings and not listing.broken:
            raise AddError(str(listing.findings[0]))
        sizes = dict.fromkeys(listing.broken, 0)
        sizes |= {name: status.st_size for name, status in listing.files.items()}
        broken = frozenset(listing.broken)
        return cls(str(folder), _title(folder), sizes, folder=folder, broken=broken)

    def content(self, name: str) -> bytes:
        return self._sound(name).read_bytes()

    def parameter_counts(self, weights: list[str]) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for name in weights:
            if name.endswith(".safetensors"):
                counts += self._count(name)
        return dict(counts)

    def reference(self) -> dict[str, str]:
        return {"model": _PLACE}

    def carried(self, names: list[str]) -> dict[str, Path]:
        return {f"1/{_PLACE}/{name}": self._sound(name) for name in names}

    def notes(self) -> list[str]:
        return [f"Its files are copied to 1/{_PLACE}/, and travel to the server from there."]

    def _sound(self, name: str) -> Path:
        path = self.folder / name
        if name in self.broken:
            raise AddError(
                f"Cannot read {path}. If it is a link, as in Hugging Face's cache, what it leads "
                "to is gone. Download the model again."
            )
        found = sniff(path)
        faults = (*PLACEHOLDERS, ModelFormat.PAGE, ModelFormat.CUT_ZIP)
        if found in faults and (found is not ModelFormat.EMPTY or name.endswith(_WEIGHTS)):
            raise AddError(f"{path} is {found.value[0]}. {found.value[1]}")
        return path

    def _count(self, name: str) -> Counter[str]:
        with self._sound(name).open("rb") as stream:
            length = int.from_bytes(stream.read(8), "little")
            header = stream.read(min(length, MOST_JSON_BYTES))
        counts: Counter[str] = Counter()
        try:
            tensors = [each for key, each in json.loads(header).items() if key != "__metadata__"]
            for tensor in tensors:
                counts[str(tensor["dtype"])] += math.prod(map(int, tensor["shape"]))
            size = 8 + length + max(int(tensor["data_offsets"][1]) for tensor in tensors)
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ):
            raise self.damaged(name, "is not a safetensors file") from None
        if self.sizes[name] < size:
            raise self.damaged(name, "is cut short")
        return counts


def _snapshot(folder: Path) -> Path:
    """A model's folder in the Hub's cache stands for the snapshot in it."""
    if not (folder.absolute().name.startswith("models--") and (folder / "snapshots").is_dir()):
        return folder
    snapshots = sorted((folder / "snapshots").glob("[!.]*/"))
    if (main := folder / "refs/main").is_file():
        commit = main.read_text(errors="replace").strip()
        snapshots = [one for one in snapshots if one.name == commit] or snapshots
    if len(snapshots) != 1:
        raise AddError(f"{folder} has {len(snapshots)} snapshots. Name one in its `snapshots/`.")
    return snapshots[0]


def _title(folder: Path) -> str:
    whole = folder.resolve() if folder.name in ("", "..") else folder.absolute()
    if whole.parent.name == "snapshots" and whole.parent.parent.name.startswith("models--"):
        return whole.parent.parent.name.rpartition("--")[2]
    return whole.name
