"""Import a slow library when it is first used, since most runs of `pulumi up` never use it."""

import threading
from importlib import import_module
from typing import Any

# Two threads that enter one library by different modules can each get a half-made one.
_importing = threading.RLock()


class LazyModule:
    """Stands for the module `name`. Unlike Python 3.11's `LazyLoader`, it is safe among threads.

    Annotations that name the module need `from __future__ import annotations`.
    """

    def __init__(self, name: str) -> None:
        self.__name = name

    def __getattr__(self, attribute: str) -> Any:
        with _importing:
            return getattr(import_module(self.__name), attribute)
