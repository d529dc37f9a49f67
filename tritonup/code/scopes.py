"""What the names in a module or a function stand for."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

Function = ast.FunctionDef | ast.AsyncFunctionDef
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_NOT_ENTERED = (ast.Assign, ast.Expr, ast.Return, ast.Import, Function, ast.ClassDef)


@dataclass(frozen=True)
class Imported:
    """A name that an import binds."""

    dotted: str
    level: int = 0


@dataclass(frozen=True)
class ItemOf:
    """A loop's variable."""

    sequence: ast.expr


Meaning = ast.AST | Imported | ItemOf | None
"""`None` is a value that only running the code would tell."""


@dataclass(eq=False)
class Module:
    path: str
    """Below the folder of the model or the app."""
    text: str
    tree: ast.Module

    @cached_property
    def scope(self) -> "Scope":
        return Scope(self, self.tree)

    @cached_property
    def code(self) -> str:
        """Its text without comments."""
        try:
            return ast.unparse(self.tree)
        except RecursionError:
            return self.text

    @cached_property
    def attributes(self) -> dict[str, list[tuple[Meaning, "Scope"]]]:
        """What its classes and their methods assign to each attribute."""
        found = defaultdict(list)
        for owner in (node for node in statements_in(self.tree) if isinstance(node, ast.ClassDef)):
            for name, meaning in _bindings(owner):
                found[name].append((meaning, self.scope))
            for node in owner.body:  # The field of a data class, which its maker may set.
                if isinstance(node, ast.AnnAssign) and (owner.decorator_list or owner.bases):
                    found[last_name(node.target)].append((None, self.scope))
            for method in (node for node in owner.body if isinstance(node, Function)):
                scope = Scope(self, method, self.scope)
                for name, meaning in _bindings(method):
                    if name.startswith("."):
                        found[name[1:]].append((meaning, scope))
        return found

    @cached_property
    def reassigned(self) -> set[str]:
        """The names that a function may change from inside."""
        nodes = ast.walk(self.tree) if "global" in self.text or "nonlocal" in self.text else ()
        return {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}


@dataclass(eq=False)
class Scope:
    """A module, or one call of a function."""

    module: Module
    node: ast.Module | Function
    outer: "Scope | None" = None
    arguments: dict[str, tuple[ast.expr, "Scope"]] = field(default_factory=dict)
    """What the call gave for each parameter, where that is known."""
    instance: "tuple[ast.ClassDef, Scope] | None" = None
    """The class of `self`."""

    @cached_property
    def _names(self) -> dict[str, list[tuple[Meaning, "Scope"]]]:
        found: dict[str, list[tuple[Meaning, Scope]]] = defaultdict(list)
        if not isinstance(self.node, ast.Module):
            given = self.node.args
            named = (*given.posonlyargs, *given.args, *given.kwonlyargs)
            for each in (*named, given.vararg, given.kwarg):
                if each:
                    found[each.arg].append(self.arguments.get(each.arg, (each, self)))
        for name, meaning in _bindings(self.node):
            found[name].append((meaning, self))
        return found

    def meanings(self, name: str) -> list[tuple[Meaning, "Scope"]]:
        """All that the name is ever bound to, each with the scope in which to read it."""
        if name not in self._names:
            return self.outer.meanings(name) if self.outer else []
        return self._names[name] + [(None, self)] * (name in self.module.reassigned)

    def attribute(self, name: str) -> list[tuple[Meaning, "Scope"]]:
        """The same for `self.name`, which a subclass or any other code may set too."""
        modules = dict.fromkeys(
            [self.module, *([self.instance[1].module] if self.instance else [])]
        )
        found = [meaning for module in modules for meaning in module.attributes.get(name, ())]
        from_outside = re.compile(rf"(?<!\bself)\.{name} *=[^=]|\bsetattr\(|__dict__")
        return found + [(None, self)] * any(from_outside.search(each.text) for each in modules)

    def within(self, loops: list[ast.comprehension]) -> "Scope":
        """The scope of a comprehension."""
        body: list[ast.stmt] = [ast.For(each.target, each.iter, [], []) for each in loops]
        return Scope(self.module, ast.Module(body, []), self, instance=self.instance)

    def full_name(self, node: ast.expr) -> str:
        """`numpy.load` for `np.load`, and `open` for the built-in. Nothing for anything else."""
        if isinstance(node, ast.Attribute):
            start = self.full_name(node.value)
            return start and f"{start}.{node.attr}"
        if not isinstance(node, ast.Name):
            return ""
        found = {meaning for meaning, _ in self.meanings(node.id)} or {Imported(node.id)}
        only = found.pop()
        return only.dotted if isinstance(only, Imported) and not (found or only.level) else ""


def last_name(node: ast.expr) -> str:
    """`load` for both `load` and `np.load`."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def argument(call: ast.Call, position: int, *names: str) -> ast.expr | None:
    """What a call gives in that position, or under one of those names."""
    if position < len(call.args):
        return call.args[position]
    return next((keyword.value for keyword in call.keywords if keyword.arg in names), None)


def statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """At any depth, but not inside another function or class."""
    for part in _BLOCKS:
        for child in getattr(node, part, ()):
            if isinstance(child, ast.stmt):
                yield child
            if not isinstance(child, _NOT_ENTERED):
                yield from statements_in(child)


def _bindings(block: ast.AST) -> Iterator[tuple[str, Meaning]]:
    """An attribute's name starts with a dot."""
    for node in statements_in(block):
        if isinstance(node, ast.Assign):
            for target in node.targets:
                yield from _bound(target, node.value)
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, Imported(alias.name if alias.asname else top)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                dotted = f"{node.module or ''}.{alias.name}".lstrip(".")
                yield alias.asname or alias.name, Imported(dotted, node.level)
        elif isinstance(node, Function | ast.ClassDef):
            yield node.name, node
        elif isinstance(node, ast.AnnAssign) and node.value:
            yield from _bound(node.target, node.value)
        elif isinstance(node, ast.AugAssign):
            yield from _bound(node.target, None)
        elif isinstance(node, ast.For | ast.AsyncFor):
            yield from _bound(node.target, ItemOf(node.iter))
        elif isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                yield from _bound(item.optional_vars, None)


def _bound(target: ast.expr | None, meaning: Meaning) -> Iterator[tuple[str, Meaning]]:
    if isinstance(target, ast.Name):
        yield target.id, meaning
    elif isinstance(target, ast.Attribute):
        yield f".{target.attr}", meaning
    elif isinstance(target, ast.Tuple | ast.List):
        for item in target.elts:
            yield from _bound(item, None)
