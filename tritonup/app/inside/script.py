"""Run the script as `python SCRIPT` would, and go on serving if it leaves Triton running."""

import os
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from tritonup.app.inside import hooks
from tritonup.app.inside.orders import Orders


def main(script: str, *args: str) -> None:
    folder = Orders.given().folder
    os.chdir(folder)
    path = Path(folder, script)
    sys.argv = [script, *args]
    sys.path[:1] = dict.fromkeys([str(path.parent), folder])
    module = ModuleType("__main__")
    module.__file__, module.__loader__ = str(path), SourceFileLoader("__main__", str(path))
    sys.modules["__main__"] = module
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SystemExit as end:
        if end.code:
            _fail(end.code)
    except KeyboardInterrupt:
        return
    except BaseException as error:
        own_frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(type(error), error, own_frames)
        _fail(1)
    # As a notebook does after `triton.run()`.
    for triton in hooks.TRITONS:
        if triton.is_connected():
            triton.serve()


def _fail(code: object) -> None:
    """Python itself would wait for the script's threads, and Triton would go on without it."""
    if not isinstance(code, int):
        print(code, file=sys.stderr)
    try:
        for triton in hooks.TRITONS:
            triton.stop()
    finally:
        os._exit(code if isinstance(code, int) else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
