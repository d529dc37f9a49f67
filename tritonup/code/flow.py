"""Follow a program from its start, and collect the imports and calls that it reaches.

A statement is *sure* if every start or every request runs it: no condition, loop, early return or
handler of exceptions stands in its way.
"""

import ast
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tritonup.code.modules import Definition, Modules
from tritonup.code.scopes import Function, Imported, Module, Scope, last_name, statements_in

MODEL_CLASS = "TritonPythonModel"
_CALLED_BY_TRITON = ("auto_complete_config", "__init__", "initialize", "execute")
# Decorators that neither skip their function nor catch its errors.
_PLAIN_DECORATORS = {
    *("staticmethod", "classmethod", "cache", "lru_cache", "no_grad", "inference_mode"),
    *("batch", "sample", "first_value", "group_by_values", "group_by_keys", "command"),
}
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_JUMPS = (ast.Return, ast.Continue, ast.Break)
_NEVER_SKIP = (ast.Assign, ast.Import, ast.ImportFrom, Function, ast.ClassDef)
_MOST_FOLLOWED = 2000
_MOST_NESTED = 16


class Import(NamedTuple):
    name: Imported
    module: Module
    line: int


class Call(NamedTuple):
    node: ast.Call
    scope: Scope
    sure: bool


class Flow:
    """Only sure code is followed, unless `every_branch` is set."""

    def __init__(
        self, modules: Modules, start: Module, *, script: bool, every_branch: bool = False
    ) -> None:
        self.imports: list[Import] = []
        """The sure ones, of modules that are not shipped."""
        self.unread: set[str] = set()
        """The shipped modules that it surely imports, and that could not be parsed."""
        self.calls: list[Call] = []
        self.reached: dict[Module, bool] = {}
        """Each with whether it is surely imported."""
        self._modules, self._every_branch = modules, every_branch
        self._main = start if script else None
        self._followed: set[tuple[ast.AST, ast.AST | None, bool]] = set()
        self._nested = 0
        with suppress(RecursionError):
            self._module(start, True)
            if not script and (model := modules.definition(ast.Name(MODEL_CLASS), start.scope)):
                for name in _CALLED_BY_TRITON:
                    self._enter(modules.method(model, name), None, start.scope, True, model)
                self._enter(model, None, start.scope, False)

    def _module(self, module: Module, sure: bool) -> None:
        if module not in self.reached or sure > self.reached[module]:
            self.reached[module] = sure
            self._block(module.tree.body, module.scope, sure)

    def _block(self, body: Iterable[ast.stmt], scope: Scope, sure: bool) -> None:
        for node in body:
            if not (sure or self._every_branch):
                return
            self._statement(node, scope, sure)
            if isinstance(node, (ast.Raise, *_JUMPS)):
                return
            sure = sure and not _may_skip_the_rest(node)

    def _statement(self, node: ast.stmt, scope: Scope, sure: bool) -> None:
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._import(node, scope.module, sure)
        elif isinstance(node, ast.ClassDef):
            self._block(node.body, scope, sure)
        elif isinstance(node, ast.If):
            self._expression(node.test, scope, sure)
            truth = self._truth(node.test, scope)
            for branch, taken in ((node.body, True), (node.orelse, False)):
                if truth in (taken, None):
                    self._block(branch, scope, sure and truth is taken)
        elif isinstance(node, ast.Try | ast.TryStar):
            caught = any(not _raises(handler) for handler in node.handlers)
            self._block([*node.body, *node.orelse], scope, sure and not caught)
            for handler in node.handlers:
                self._block(handler.body, scope, False)
            self._block(node.finalbody, scope, sure)
        elif isinstance(node, ast.With | ast.AsyncWith):
            for item in node.items:
                manager = item.context_expr
                self._expression(manager, scope, sure)
                sure = sure and last_name(getattr(manager, "func", manager)) != "suppress"
            self._block(node.body, scope, sure)
        elif isinstance(node, ast.For | ast.AsyncFor):
            self._expression(node.iter, scope, sure)
            self._block(node.body, scope, sure and _over_requests(node.iter, scope))
            self._block(node.orelse, scope, False)
        elif isinstance(node, ast.While):
            self._expression(node.test, scope, sure)
            self._block([*node.body, *node.orelse], scope, False)
        elif isinstance(node, ast.Match):
            for case in node.cases:
                self._block(case.body, scope, False)
        elif value := getattr(node, "value", None):
            self._expression(value, scope, sure)

    def _truth(self, test: ast.expr, scope: Scope) -> bool | None:
        match test:
            case ast.Constant(value):
                return bool(value)
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                return scope.module is self._main
        return False if last_name(test) == "TYPE_CHECKING" else None

    def _import(self, node: ast.Import | ast.ImportFrom, module: Module, sure: bool) -> None:
        if isinstance(node, ast.Import):
            names = [Imported(alias.name) for alias in node.names]
        else:
            start = f"{node.module}." if node.module else ""
            names = [Imported(start + alias.name, node.level) for alias in node.names]
        for name in names:
            along = self._modules.along(name, module)
            for path in along:
                if shipped := self._modules.load(path):
                    self._module(shipped, sure)
                elif sure and path in self._modules.read:
                    self.unread.add(path)
            # `from . import name` may take it from the package's `__init__.py`.
            if sure and not along and not (name.level and "." not in name.dotted):
                self.imports.append(Import(name, module, node.lineno))

    def _expression(self, top: ast.AST, scope: Scope, sure: bool) -> None:
        pending = [(top, scope, sure)]
        while pending:
            node, scope, sure = pending.pop()
            if isinstance(node, ast.Constant) or not (sure or self._every_branch):
                continue
            if isinstance(node, ast.Call):
                self._call(node, scope, sure)
                callee = getattr(node.func, "value", None)
                parts = [callee, *node.args, *(keyword.value for keyword in node.keywords)]
                pending += [(part, scope, sure) for part in parts if part]
                continue
            if isinstance(node, ast.Name | ast.Attribute) and self._every_branch:
                # Something else may call it, such as a thread.
                if (found := self._modules.definition(node, scope)) != scope.instance:
                    self._enter(found, None, scope, False, scope.instance)
            elif isinstance(node, ast.IfExp | ast.BoolOp | ast.Lambda):
                sure = False
            elif isinstance(node, _COMPREHENSIONS):
                first, *others = node.generators
                sure = sure and not (others or first.ifs) and _over_requests(first.iter, scope)
                scope = scope.within(node.generators)
            if not isinstance(node, ast.Name):
                pending += [(child, scope, sure) for child in ast.iter_child_nodes(node)]

    def _call(self, call: ast.Call, scope: Scope, sure: bool) -> None:
        self.calls.append(Call(call, scope, sure))
        self._follow(call.func, call, scope, sure)
        if self._main and last_name(call.func) == "bind":  # PyTriton calls what is bound.
            for given in (*call.args, *(keyword.value for keyword in call.keywords)):
                if isinstance(given, ast.Name | ast.Attribute):
                    self._follow(given, None, scope, sure)

    def _follow(self, name: ast.expr, call: ast.Call | None, scope: Scope, sure: bool) -> None:
        if isinstance(name, ast.Attribute) and not self._modules.may_define(name.attr):
            return
        if found := self._modules.definition(name, scope):
            receiver = getattr(name, "value", None)
            self._enter(
                found, call, scope, sure, receiver and self._modules.definition(receiver, scope)
            )

    def _enter(
        self,
        found: Definition | None,
        call: ast.Call | None,
        caller: Scope,
        sure: bool,
        owner: Definition | None = None,
    ) -> None:
        if not found or not (sure or self._every_branch) or self._nested > _MOST_NESTED:
            return
        node, outer = found
        if (node, call, sure) in self._followed or len(self._followed) > _MOST_FOLLOWED:
            return
        self._followed.add((node, call, sure))
        if isinstance(node, ast.ClassDef):
            self._enter(self._modules.method(found, "__init__"), call, caller, sure, found)
            for method in (each for each in node.body if isinstance(each, Function)):
                self._enter((method, outer), None, caller, False, found)
            for base in node.bases:
                self._enter(self._modules.definition(base, outer), None, caller, False)
            return
        instance = outer.instance
        if owner and isinstance(owner[0], ast.ClassDef):
            instance = owner[0], owner[1]
        scope = Scope(outer.module, node, outer, _arguments(node, call, caller, outer), instance)
        self._nested += 1
        self._block(node.body, scope, sure and _runs_when_called(node, outer.module))
        self._nested -= 1


def _may_skip_the_rest(node: ast.stmt) -> bool:
    """Without failing: by a jump, by a clean exit, or by serving for ever."""
    if isinstance(node, ast.Expr):
        match node.value:
            case ast.Call(function, [] | [ast.Constant(0)]):
                return last_name(function) in ("exit", "_exit", "quit", "serve")
    if isinstance(node, _NEVER_SKIP):
        return False
    # A loop's `continue` and `break` go no further than its end.
    jumps = ast.Return if isinstance(node, ast.For | ast.While) else _JUMPS
    return any(
        isinstance(inner, jumps) or (isinstance(inner, ast.Expr) and _may_skip_the_rest(inner))
        for inner in statements_in(node)
    )


def _raises(handler: ast.ExceptHandler) -> bool:
    return isinstance(handler.body[-1], ast.Raise) and not any(
        isinstance(node, ast.If | ast.Try) for node in handler.body
    )


def _over_requests(sequence: ast.expr, scope: Scope) -> bool:
    """Triton never calls `execute` without a request."""
    if not isinstance(scope.node, Function) or scope.node.name != "execute":
        return False
    if isinstance(sequence, ast.Call) and last_name(sequence.func) == "enumerate":
        sequence = sequence.args[0] if sequence.args else sequence
    return getattr(sequence, "id", "") in (each.arg for each in scope.node.args.args[1:2])


def _runs_when_called(function: Function, module: Module) -> bool:
    wrappers = (last_name(getattr(each, "func", each)) for each in function.decorator_list)
    return _PLAIN_DECORATORS.issuperset(wrappers) and not (
        "yield" in module.text
        and any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
    )


def _arguments(
    function: Function, call: ast.Call | None, caller: Scope, outer: Scope
) -> dict[str, tuple[ast.expr, Scope]]:
    if not call or any(isinstance(each, ast.Starred) for each in call.args):
        return {}
    names = [each.arg for each in (*function.args.posonlyargs, *function.args.args)]
    found = {}
    if all(keyword.arg for keyword in call.keywords) and not function.decorator_list:
        defaults = zip(reversed(names), reversed(function.args.defaults), strict=False)
        found = {name: (default, outer) for name, default in defaults}
    names = names[1:] if names[:1] in (["self"], ["cls"]) else names
    found |= {name: (value, caller) for name, value in zip(names, call.args, strict=False)}
    return found | {each.arg: (each.value, caller) for each in call.keywords if each.arg}
