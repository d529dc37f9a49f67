"""Keep the import paths of earlier releases working. `_moved.txt` lists them."""

import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

_LINES = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
MOVED = dict(line.split() for line in _LINES if line and not line.startswith("#"))
_WITH_OLD_NAMES = {old.partition(":")[0] for old in MOVED if ":" in old}


class Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, rest = name.rpartition(".")
        if name in MOVED:
            return ModuleSpec(name, _Alias(MOVED[name]))
        # A moved package has its new name, whatever it was imported as.
        parent = sys.modules.get(package)
        if name.startswith("tritonup.") and parent and parent.__name__ != package:
            new = f"{parent.__name__}.{rest}"
            return ModuleSpec(name, _Alias(new)) if find_spec(new) else None
        spec = PathFinder.find_spec(name, path) if name in _WITH_OLD_NAMES else None
        if spec and spec.origin:
            spec.loader = _WithOldNames(name, spec.origin)
        return spec


class _Alias(Loader):
    def __init__(self, new: str) -> None:
        self._new = new

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._new)

    def get_code(self, name: str) -> Any:
        """For `python -m`."""
        spec: Any = find_spec(self._new)
        return spec.loader.get_code(self._new)


class _WithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        def old_name(name: str) -> object:
            if (new := MOVED.get(f"{self.name}:{name}")) is None:
                raise AttributeError(f"module {self.name!r} has no attribute {name!r}")
            place, _, renamed = new.partition(":")
            return pkgutil.resolve_name(f"{place or self.name}:{renamed or name}")

        vars(module)["__getattr__"] = old_name
        super().exec_module(module)
