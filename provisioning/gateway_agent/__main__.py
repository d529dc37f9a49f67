"""Runs until the gateway's version has other code for it. Its argument is the path of its plan."""

from __future__ import annotations

import json
import signal
import sys
import time
from pathlib import Path
from typing import Any

from .counting import Meter
from .revoking import Revoker

_TICK_SECONDS = 0.5
_NO_PLAN = 78  # The unit names it too.


def main(path: Path) -> int:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    if not (first := _plan(path)):
        return _NO_PLAN
    meter = Meter(
        Path(first["counts"]), first["logs"], Path(first["metrics"]), Path(first["models"])
    )
    revoker = Revoker(Path(first["pidFile"]), first["graceSeconds"])
    try:
        # The path leads through the link to the version that runs.
        while not signals and (plan := _plan(path)) and plan["code"] == first["code"]:
            revoker.enforce(plan["sources"], plan["networks"], plan["ports"])
            if not meter.catch_up():
                time.sleep(_TICK_SECONDS)
    finally:
        meter.save()
    return 0


def _plan(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
