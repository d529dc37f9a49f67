"""Steady requests against a test server, and a pipeline whose answer shows what served it."""

import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tests.support.triton import write_scale_model

_LONGEST_SECONDS = 900
_PIPELINE = """
platform: "ensemble"
input { name: "x" data_type: TYPE_FP32 dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 1 }
ensemble_scheduling {
  step { model_name: "first" model_version: -1
         input_map { key: "x" value: "x" } output_map { key: "y" value: "between" } }
  step { model_name: "second" model_version: -1
         input_map { key: "x" value: "between" } output_map { key: "y" value: "y" } }
}
"""


def write_pipeline(repository, first, second):
    """The ensemble `pipeline`: `y` = `first` * `second` * `x`."""
    write_scale_model(repository, "first", factor=first)
    write_scale_model(repository, "second", factor=second)
    Path(repository, "pipeline").mkdir(exist_ok=True)
    Path(repository, "pipeline/config.pbtxt").write_text(_PIPELINE)


def ask(client, model):
    return client.infer(model, {"x": np.float32([1])})["y"].item()


@dataclass
class Traffic:
    answers: list = field(default_factory=list)
    failures: list = field(default_factory=list)


@contextmanager
def steady_load(new_client, model, *, clients=3):
    """Ask `model` for 1 * its factor, again and again, until the block ends."""
    traffic, done = Traffic(), threading.Event()
    deadline = time.monotonic() + _LONGEST_SECONDS

    def work():
        with new_client() as client:
            while not done.wait(0.01) and time.monotonic() < deadline:
                try:
                    traffic.answers.append(ask(client, model))
                except Exception as error:
                    traffic.failures.append(error)

    threads = [threading.Thread(target=work) for _ in range(clients)]
    for thread in threads:
        thread.start()
    try:
        yield traffic
    finally:
        done.set()
        for thread in threads:
            thread.join()
