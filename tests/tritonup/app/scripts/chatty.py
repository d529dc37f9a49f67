"""Prints all the while that Triton starts, as a progress report in a thread does."""

import sys
import threading
import time

from parts import bind
from pytriton.triton import Triton


def report():
    while True:
        sys.stdout.write("Still here\n")
        time.sleep(0.002)


threading.Thread(target=report, daemon=True).start()
with Triton() as triton:
    bind(triton, "scale", lambda x: x * 2)
    triton.serve()
