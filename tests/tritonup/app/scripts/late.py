"""Fails after its last bind, while the gate is opening."""

import re
import signal
import sys
import time
from pathlib import Path

from parts import bind
from pytriton.triton import Triton


def deaf(triton):
    """Whether Triton ignores SIGINT, as it does for an instant of each load."""
    status = Path(f"/proc/{triton._triton_server._tritonserver_running_cmd.pid}/status")
    return int(re.search(r"SigIgn:\s*(\w+)", status.read_text())[1], 16) >> signal.SIGINT - 1 & 1


with Triton() as triton:
    bind(triton, "scale", abs)
    while not list(triton._workspace.path.glob("gate/*-starting/1")):
        if "deaf" in sys.argv and deaf(triton):
            break
        time.sleep(0.001)
    raise ValueError("The warm-up failed")
