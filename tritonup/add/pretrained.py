"""A model in Hugging Face's layout, on the Hub or in a folder."""

import json
import posixpath
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tritonup.add.draft import AddError
from tritonup.text import decode

MOST_JSON_BYTES = 32 << 20


@dataclass
class Pretrained(ABC):
    label: str
    """What messages call it."""
    title: str
    """Its own name, without an owner or the folders above it."""
    sizes: dict[str, int]
    """The bytes in each of its files."""
    advertised: str = ""
    """The task that its page on the Hub names."""
    _read: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @abstractmethod
    def content(self, name: str) -> bytes:
        """Of a small file."""

    @abstractmethod
    def parameter_counts(self, weights: list[str]) -> dict[str, int]:
        """By safetensors' names for their types, or none where that would take a download."""

    @abstractmethod
    def reference(self) -> dict[str, str]:
        """The keys of `model.json` that lead the server to it."""

    @abstractmethod
    def carried(self, names: list[str]) -> dict[str, Path]:
        """Those of these files that travel in the model's folder, by their paths there."""

    @abstractmethod
    def notes(self) -> list[str]:
        """What the user should know of where it comes from."""

    def read(self, name: str) -> Any:
        """The content of a JSON file, or None if there is no such file."""
        if name in self.sizes and name not in self._read:
            self._read[name] = self._parse(name)
        return self._read.get(name)

    def settings(self, name: str, folder: str = "") -> dict[str, Any]:
        """A JSON file that must hold an object, and counts as an empty one if it is missing."""
        found = self.read(name := posixpath.join(folder, name))
        if not isinstance(found, dict | None):
            raise self.damaged(name, "is not a JSON object")
        return found or {}

    def damaged(self, name: str, fault: str) -> AddError:
        return AddError(f"The file {name} of {self.label} {fault}. Use a sound copy of the model.")

    def _parse(self, name: str) -> Any:
        if self.sizes[name] > MOST_JSON_BYTES:
            raise self.damaged(name, f"is larger than the limit of {MOST_JSON_BYTES >> 20} MiB")
        try:
            return json.loads(decode(self.content(name)))
        except (ValueError, RecursionError):
            raise self.damaged(name, "is not valid JSON") from None
