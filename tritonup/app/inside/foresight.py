"""Tell whether a running script may still bind a model.

A script that never calls `serve()` gives no sign that it has finished, and a pause may be a slow
load or its rest for ever. So its source is read: it has finished when no `bind` or `serve` lies
ahead of any of its threads, directly or in a function of the app's own.
"""

import ast
import gc
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CoroutineType, FrameType
from typing import Any

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


class Foresight:
    """For the code below `folder`."""

    def __init__(self, folder: Path) -> None:
        self._start = f"{folder}/"
        self._trees: dict[str, ast.Module] = {}
        self._binders = {"bind", "serve"}
        self._defined: set[str] = set()
        self._coroutines: set[str] = set()

    def unfinished(self, *, serving: bool) -> str | None:
        """The place of a thread that may still bind. `serving` says that one is in `serve()`."""
        self._read_modules()
        # Twice, since a generator that yields while its stack is read hides the frames around it.
        # Finding the greenlets is slow, so the first look goes without.
        return self._look(serving, []) or self._look(serving, _greenlets())

    def _look(self, serving: bool, greenlets: list[Any]) -> str | None:
        paused = self._paused_coroutines()
        stacks = [([frame], True) for frame in paused]
        # Before and after the threads, since a greenlet may pause or resume in between.
        tops = [one.gr_frame for one in greenlets]
        tops += [*sys._current_frames().values(), *(one.gr_frame for one in greenlets)]
        for frames in [list(_outwards(top)) for top in tops]:
            if not (serving and any(map(_is_serve, frames))):
                own = [frame for frame in frames if frame.f_code.co_filename in self._trees]
                # Beside the main program, a `while` loop never ends: it may watch a registry.
                stacks.append((own, all(one.f_code.co_name != "<module>" for one in frames)))
        for own, polls in stacks:
            entered = {frame.f_code.co_name for frame in (*own, *paused)} | _classes(own)
            entered |= {"serve"} - self._defined  # Such as that of a web server.
            if any(self._binds_later(frame, entered, polls) for frame in own):
                return f"{own[0].f_code.co_filename.removeprefix(self._start)}:{own[0].f_lineno}"
        return None

    def _paused_coroutines(self) -> list[FrameType]:
        """They are on no thread's stack. Looking is slow, so only if one of them can bind."""
        if self._binders.isdisjoint(self._coroutines):
            return []
        frames = (one.cr_frame for one in gc.get_objects() if type(one) is CoroutineType)
        return [frame for frame in frames if frame and frame.f_code.co_filename in self._trees]

    def _binds_later(self, frame: FrameType, entered: set[str], polls: bool) -> bool:
        ahead: set[str] = set()
        block: list[ast.stmt] = self._trees[frame.f_code.co_filename].body
        line = frame.f_lineno or 0
        while current := next((one for one in block if _holds(one, line)), None):
            if isinstance(current, _SCOPES) and frame.f_code.co_name != "<module>":
                ahead = set()  # What lies outside is the business of the frames that called it.
            else:
                ahead |= _names(block[block.index(current) + 1 :])
            if isinstance(current, ast.While) and polls:
                return False
            inner = next((b for b in _blocks(current) if any(_holds(one, line) for one in b)), [])
            if isinstance(current, _LOOPS):
                ahead |= _names([current])
            elif not inner:
                ahead |= _names([current]) - (entered - {"bind"})
            elif isinstance(current, ast.Try) and inner is current.body:
                ahead |= _names([*current.orelse, *current.finalbody])
            block = inner
        return not ahead.isdisjoint(self._binders)

    def _read_modules(self) -> None:
        known = len(self._trees)
        for module in list(sys.modules.values()):
            # A module of another type may be lazy, and would load at a touch.
            file = vars(module).get("__file__") if type(module) is type(sys) else None
            if isinstance(file, str) and file.startswith(self._start) and file not in self._trees:
                try:
                    self._trees[file] = ast.parse(Path(file).read_bytes())
                except (OSError, SyntaxError, ValueError):  # Such as an extension module.
                    self._trees[file] = ast.Module([], [])
        if len(self._trees) > known:
            self._find_binders()

    def _find_binders(self) -> None:
        """Add the functions that lead to one, and the classes whose construction does."""
        uses: list[tuple[str, set[str]]] = []
        for node in (node for tree in self._trees.values() for node in ast.walk(tree)):
            if isinstance(node, ast.ClassDef):
                made = [one for one in node.body if getattr(one, "name", "").endswith("init__")]
                uses += [(node.name, _names(getattr(one, "body", []))) for one in made]
            elif isinstance(node, _SCOPES) and not node.name.startswith("__"):
                uses.append((node.name, _names(node.body)))
                self._defined.add(node.name)
                if isinstance(node, ast.AsyncFunctionDef):
                    self._coroutines.add(node.name)
            elif isinstance(node, ast.alias) and node.asname:
                uses.append((node.asname, {node.name}))
        while more := {name for name, used in uses if used & self._binders} - self._binders:
            self._binders |= more


def _greenlets() -> list[Any]:
    """While PyTriton's client waits for an answer in gevent, its caller is on no thread's stack."""
    kind = getattr(sys.modules.get("greenlet"), "greenlet", None)
    # Not `isinstance`, which asks proxies and lazy objects for their class.
    return [one for one in gc.get_objects() if issubclass(type(one), kind)] if kind else []


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_serve(frame: FrameType) -> bool:
    return frame.f_code.co_name == "serve" and frame.f_globals["__name__"] == "pytriton.triton"


def _classes(frames: Iterable[FrameType]) -> set[str]:
    """Those that are being constructed."""
    made = (frame for frame in frames if frame.f_code.co_name.endswith("init__"))
    return {getattr(f.f_code, "co_qualname", "").rpartition(".")[0] for f in made}


def _holds(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or statement.lineno)


def _blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(part, name, []) for part in parts for name in ("body", "orelse", "finalbody")]


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names and attributes that running `nodes` reads. A definition runs nothing."""
    found: set[str] = set()
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Attribute | ast.Name) and isinstance(node.ctx, ast.Load):
            found.add(node.attr if isinstance(node, ast.Attribute) else node.id)
        if not isinstance(node, _SCOPES):
            pending += ast.iter_child_nodes(node)
    return found
