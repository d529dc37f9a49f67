"""As a notebook exports it: `run()`, a call of its own, and then the end of the file."""

import os

import numpy as np
from parts import bind
from pytriton.client import ModelClient
from pytriton.triton import Triton

triton = Triton()
bind(triton, "scale", lambda x: x * 3)
triton.run()
with ModelClient(f"localhost:{os.environ['PORT']}", "scale", init_timeout_s=60) as client:
    print("Warm:", client.infer_sample(np.float32([1]))["y"])
