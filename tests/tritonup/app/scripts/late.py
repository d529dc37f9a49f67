"""Fails after its last bind, just as the gate has begun to open."""

import time

from parts import bind
from pytriton.triton import Triton

with Triton() as triton:
    bind(triton, "scale", abs)
    while not list(triton._workspace.path.glob("gate/*-starting/1")):
        time.sleep(0.005)
    raise ValueError("The warm-up failed")
