"""Puts an exception's causes into its message. Triton reports only the last one of a chain.

It also runs alone, in the processes of users' Python models, so it imports only the standard
library. Run as a script, it installs itself in the Python that runs it.
"""

from __future__ import annotations

import functools
import os
import re
import sys
import traceback
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NoReturn

LINKS = ("Caused by ", "While handling ")
_NAME = "tritonup_causes"
# Python runs this line at each start. Only the process of a model has that module built in.
_AT_START = (
    "import sys; 'c_python_backend_utils' in sys.builtin_module_names and "
    f"__import__('{_NAME}').watch_models()\n"
)
_MODEL_MODULE = re.compile(r"[0-9]+\.[^.]+")  # As Triton imports `1/model.py`.
_MOST_CAUSES = 8
_MOST_LINES = 4


def causes_of(error: BaseException) -> list[str]:
    """A line or a few for each cause, ending with the first. `from None` ends the chain."""
    found: list[str] = []
    seen = {id(error)}
    while True:
        direct = error.__cause__ is not None or error.__suppress_context__
        cause = error.__cause__ if direct else error.__context__
        if cause is None or id(cause) in seen:
            return found if len(found) <= _MOST_CAUSES else [found[0], *found[1 - _MOST_CAUSES :]]
        seen.add(id(cause))
        found.append(LINKS[0 if direct else 1] + _described(cause))
        error = cause


def _described(error: BaseException) -> str:
    # A syntax error's lines of source come before its message.
    lines = "".join(traceback.format_exception_only(type(error), error)).splitlines()
    lines = [line for line in lines if line.strip()]
    first = next((n for n, line in enumerate(lines) if not line[0].isspace()), 0)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename[:1] != "<"]
    place = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return "\n".join([lines[first] + place, *lines[first + 1 : first + _MOST_LINES]])


def _raise_with_causes(error: Exception) -> NoReturn:
    if not (causes := causes_of(error)):
        raise error
    text = "\n".join([str(error).rstrip(), *causes]).encode(errors="backslashreplace").decode()
    # A new class of the same name, since many make their message from other fields.
    told: Exception = type(type(error).__name__, (Exception,), {})(text)
    raise told.with_traceback(error.__traceback__) from None


def _log_causes(error: Exception) -> NoReturn:
    """A request's error goes to its client, for whom the causes were not meant."""
    if causes := causes_of(error):
        print("\n".join([_described(error), *causes]), file=sys.stderr, flush=True)
    raise error


def _guarded(function: Callable[..., Any], fail: Callable[[Exception], NoReturn]) -> Any:
    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            caller = sys._getframe().f_back
            if caller is not None:  # Not Triton but the model itself, which may catch it.
                raise
            fail(error)

    return guarded


def tell_causes(model: type) -> None:
    """Change the methods that Triton calls, in place: a subclass would confuse `super`."""
    for name in ("auto_complete_config", "__init__", "initialize", "execute"):
        fail = _log_causes if name == "execute" else _raise_with_causes
        method = next((vars(base)[name] for base in model.__mro__ if name in vars(base)), None)
        if isinstance(method, (staticmethod, classmethod)):
            setattr(model, name, type(method)(_guarded(method.__func__, fail)))
        elif isinstance(method, FunctionType):
            setattr(model, name, _guarded(method, fail))


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        try:
            super().exec_module(module)
        except Exception as error:
            _raise_with_causes(error)
        if isinstance(model := getattr(module, "TritonPythonModel", None), type):
            tell_causes(model)


class _Finder:
    """Takes the first import of a model, which is Triton's, and then leaves."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not _MODEL_MODULE.fullmatch(name):
            return None
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        return spec


def watch_models() -> None:
    """Have the model that this process imports tell its causes."""
    sys.meta_path.insert(0, _Finder())


def site_files() -> dict[str, str]:
    """By name, what a `site-packages` folder needs for its models to tell their causes."""
    return {f"{_NAME}.py": Path(__file__).read_text(encoding="utf-8"), f"{_NAME}.pth": _AT_START}


def install(packages: Path) -> None:
    """Write `site_files` into that folder."""

    for name, text in site_files().items():
        path = packages / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            # In one step, since another stack's models may be starting on the same Python.
            pending = packages / f".{name}.{os.getpid()}.new"
            pending.write_text(text, encoding="utf-8")
            pending.replace(path)


if __name__ == "__main__":
    import site

    install(next(folder for folder in map(Path, site.getsitepackages()) if folder.is_dir()))
