"""The text that an expression gives, as far as its code alone tells: names and paths."""

import ast
import posixpath
from collections.abc import Callable, Iterable
from itertools import islice, product

from tritonup.code.scopes import ItemOf, Meaning, Scope

REPOSITORY = "/\0/\0/\0/\0"
"""Stands for the folder above the model's or the app's, wherever the server keeps that."""
Values = list[str | None]
"""Each value that it may have. `None` is one that only running the code would tell."""
_MOST_VALUES = 64
_MOST_STEPS = 400
_LONGEST = 1000
_UNCHANGED = ("str", "os.fspath", "os.path.abspath", "os.path.realpath", "os.path.normpath")
_JOINED = ("os.path.join", "pathlib.Path", "pathlib.PurePath", "pathlib.PosixPath")


class Strings:
    """`folder` is the name of the code's folder. A model has a `version`, and an app has none."""

    def __init__(self, folder: str, version: str = "") -> None:
        self.folder, self._version = f"{REPOSITORY}/{folder}", version
        self._steps = 0

    def possible(self, node: ast.expr | None, scope: Scope) -> Values:
        self._steps = 0
        try:
            return list(dict.fromkeys(self._of(node, scope)))
        except RecursionError:
            return [None]

    def exact(self, node: ast.expr | None, scope: Scope) -> str | None:
        first, *others = self.possible(node, scope)
        return None if others else first

    def _of(self, node: Meaning, scope: Scope) -> Values:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            return [None]
        match node:
            case ast.Constant(str(text)) if len(text) <= _LONGEST and "\0" not in text:
                return [text]
            case ast.Name("__file__"):
                return [f"{self.folder}/{scope.module.path}"]
            case ast.Name(name):
                return self._any(scope.meanings(name))
            case ast.Attribute(ast.Name("self" | "cls"), name):
                return self._any(scope.attribute(name))
            case ast.Attribute(path, "parent"):
                return self._apply(_parent, [path], scope)
            case ast.Subscript(ast.Attribute(path, "parents"), ast.Constant(int(count))):
                return self._apply(lambda text: _parent(text, count + 1), [path], scope)
            case ast.Subscript(ast.Name(name), ast.Constant(str(key))) if self._is_given(
                name, scope
            ):
                given = {"model_repository": self.folder, "model_version": self._version}
                return [{**given, "model_name": posixpath.basename(self.folder)}.get(key)]
            case ast.Subscript(table) | ItemOf(table):
                # What is added to it later, or cut out of it, is not known.
                return [*self._items(table, scope), None]
            case ast.IfExp(_, one, other):
                return self._any([(one, scope), (other, scope)])
            case ast.BinOp(left, ast.Div(), right):
                return self._apply(posixpath.join, [left, right], scope)
            case ast.BinOp(left, ast.Add(), right):
                return self._apply(_concatenated, [left, right], scope)
            case ast.JoinedStr(parts):
                return self._apply(_concatenated, parts, scope)
            case ast.FormattedValue(value, -1, None):
                return self._of(value, scope)
            case ast.Call(function, arguments, []):
                return self._called(function, arguments, scope)
        return [None]

    def _is_given(self, name: str, scope: Scope) -> bool:
        """Whether it is the argument that Triton gives to `initialize`."""
        for _ in range(_MOST_VALUES):
            match scope.meanings(name):
                case [(ast.Name(name), scope)]:
                    continue
                case [(ast.arg(), scope)]:
                    return bool(self._version) and getattr(scope.node, "name", "") == "initialize"
            break
        return False

    def _called(self, function: ast.expr, given: list[ast.expr], scope: Scope) -> Values:
        name = scope.full_name(function)
        if (name in _JOINED and given) or (name in _UNCHANGED and len(given) == 1):
            return self._apply(posixpath.join, given, scope)
        if name == "os.path.dirname" and len(given) == 1:
            return self._apply(_parent, given, scope)
        if name in ("os.getcwd", "pathlib.Path.cwd"):
            return ["."]
        if name == "triton_python_backend_utils.get_model_dir" and self._version:
            return [f"{self.folder}/{self._version}"]
        match function, given:
            case ast.Attribute(path, "resolve" | "absolute" | "as_posix" | "joinpath"), _:
                return self._apply(posixpath.join, [path, *given], scope)
            case ast.Attribute(path, "with_name"), [other]:
                return self._apply(_beside, [path, other], scope)
            case ast.Attribute(table, "get"), [_, *default]:
                return [*self._items(table, scope), *self._any((d, scope) for d in default), None]
        return [None]

    def _items(self, table: ast.expr, scope: Scope) -> Values:
        places: list[tuple[Meaning, Scope]] = [(table, scope)]
        if isinstance(table, ast.Name):
            places = scope.meanings(table.id)
        elif isinstance(table, ast.Attribute):
            places = scope.attribute(table.attr)
        return self._any(
            (item, home)
            for node, home in places
            for item in (node.values if isinstance(node, ast.Dict) else getattr(node, "elts", ()))
        )

    def _any(self, meanings: Iterable[tuple[Meaning, Scope]]) -> Values:
        found = (each for node, scope in meanings for each in self._of(node, scope))
        return list(islice(found, _MOST_VALUES)) or [None]

    def _apply(
        self, join: Callable[..., str | None], parts: list[ast.expr], scope: Scope
    ) -> Values:
        choices = islice(product(*(self._of(part, scope) for part in parts)), _MOST_VALUES)
        return [None if None in choice else join(*choice) for choice in choices]


def _concatenated(*parts: str) -> str:
    return "".join(parts)


def _parent(path: str, count: int = 1) -> str | None:
    """Not of a relative path, which the code may have made absolute first."""
    if not path.startswith("/") or path.endswith(("/", "/.", "/..")) or count > _MOST_VALUES:
        return None
    return posixpath.normpath(path + "/.." * count)


def _beside(path: str, name: str) -> str:
    return posixpath.join(posixpath.dirname(path), name)
