"""The modules that a model or an app ships, found as Python would find them."""

import ast
import posixpath
import re
import warnings
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

from tritonup.code.scopes import Function, Imported, Module, Scope
from tritonup.repository.findings import FaultyFile
from tritonup.repository.text import read_text, to_bytes

MOST_MODULES = 200
_MOST_STEPS = 8
_DEFINITION = re.compile(r"(?:def|class|as) +(\w+)")
_CODE = (".py", ".so", ".pyc")
Definition = tuple[Function | ast.ClassDef, Scope]


def parse(text: str) -> ast.Module:
    """Raises `SyntaxError`, or for absurd nesting `ValueError`, `RecursionError`, `MemoryError`."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(to_bytes(text))


class Modules:
    """Paths are below `folder`. `roots` are the folders in it that are on Python's path."""

    def __init__(self, folder: Path, files: Collection[str], roots: Sequence[str]) -> None:
        self.folder, self.files, self.roots = folder, files, roots
        self.read: dict[str, Module | None] = {}
        """`None` for one that is not valid Python."""
        self._defined: set[str] = set()

    @cached_property
    def stems(self) -> set[str]:
        """The paths of its modules and packages, without endings."""
        found = set()
        for path in (path for path in self.files if path.endswith(_CODE)):
            parent, name = posixpath.split(path)
            found.add(posixpath.join(parent, name.partition(".")[0]))
            while parent and parent not in found:
                found.add(parent)
                parent = posixpath.dirname(parent)
        return found

    def load(self, path: str) -> Module | None:
        if path not in self.read and path in self.files and len(self.read) < MOST_MODULES:
            try:
                text = read_text(self.folder / path)
                self.adopt(Module(path, text, parse(text)))
            except (FaultyFile, SyntaxError, ValueError, RecursionError, MemoryError):
                self.read[path] = None
        return self.read.get(path)

    def may_define(self, name: str) -> bool:
        """A quick way to pass over the methods of other people's packages."""
        return name in self._defined

    def adopt(self, module: Module) -> None:
        """Take in a module that has been parsed."""
        self.read[module.path] = module
        self._defined.update(_DEFINITION.findall(module.text))

    def root_of(self, name: Imported, importer: Module) -> str | None:
        """The folder that has the first part of the name, if that is shipped."""
        roots = self.roots
        if name.level:
            roots = ["/".join(importer.path.split("/")[: -name.level])]
        top = name.dotted.partition(".")[0]
        return next((root for root in roots if posixpath.join(root, top) in self.stems), None)

    def along(self, name: Imported, importer: Module) -> list[str]:
        """For each part of a dotted name that is shipped, the file that would hold it."""
        if (stem := self.root_of(name, importer)) is None:
            return []
        found = []
        for part in name.dotted.split("."):
            stem = posixpath.join(stem, part)
            package = f"{stem}/__init__.py"
            found.append(package if package in self.files else f"{stem}.py")
        return found

    def definition(self, node: ast.AST, scope: Scope, steps: int = 0) -> Definition | None:
        """The shipped function or class that an expression names, or of which it is an instance."""
        if isinstance(node, Function | ast.ClassDef):
            return node, scope
        if steps > _MOST_STEPS:
            return None
        if isinstance(node, ast.Call):
            made = self.definition(node.func, scope, steps + 1)
            return made if made and isinstance(made[0], ast.ClassDef) else None
        if imported := _imported(node, scope):
            along = self.along(imported, scope.module)
            if len(along) > 1 and (home := self.load(along[-2])):
                name = ast.Name(imported.dotted.rpartition(".")[2])
                return self.definition(name, home.scope, steps + 1)
            return None
        meanings = []
        if isinstance(node, ast.Name):
            if node.id in ("self", "cls"):
                return scope.instance
            meanings = scope.meanings(node.id)
        elif isinstance(node, ast.Attribute):
            owner = self.definition(node.value, scope, steps + 1)
            if not owner or (method := self.method(owner, node.attr)):
                return owner and method
            meanings = owner[1].module.attributes.get(node.attr, [])
        if len(meanings) == 1 and isinstance(meanings[0][0], ast.AST):
            return self.definition(meanings[0][0], meanings[0][1], steps + 1)
        return None

    def method(self, owner: Definition, name: str) -> Definition | None:
        """A class's own, or else that of its first base."""
        for _ in range(_MOST_STEPS):
            node, scope = owner
            if not isinstance(node, ast.ClassDef):
                break
            for each in reversed(node.body):
                if isinstance(each, Function) and each.name == name:
                    return each, scope
            if not node.bases or not (base := self.definition(node.bases[0], scope, 4)):
                break
            owner = base
        return None


def _imported(node: ast.AST, scope: Scope) -> Imported | None:
    if isinstance(node, ast.Attribute):
        start = _imported(node.value, scope)
        return start and Imported(f"{start.dotted}.{node.attr}", start.level)
    found = {each for each, _ in scope.meanings(node.id)} if isinstance(node, ast.Name) else set()
    only = found.pop() if len(found) == 1 else None
    return only if isinstance(only, Imported) else None
