"""Libraries that are imported when they are first used."""

import sys
from concurrent.futures import ThreadPoolExecutor

from tritonup.lazy import LazyModule


def test_threads_that_enter_one_library_by_different_modules_each_get_a_whole_one(
    tmp_path, monkeypatch
):
    (folder := tmp_path / "slow_library").mkdir()
    (folder / "__init__.py").write_text("import time\ntime.sleep(0.05)\nREADY = True\n")
    for name in ("one", "other"):
        (folder / f"{name}.py").write_text("from slow_library import READY\n")
    monkeypatch.syspath_prepend(tmp_path)
    modules = [LazyModule(f"slow_library.{name}") for name in ("one", "other")]
    assert "slow_library" not in sys.modules

    try:
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(lambda module: module.READY, modules)) == [True, True]
    finally:
        for name in ("", ".one", ".other"):
            sys.modules.pop(f"slow_library{name}", None)
