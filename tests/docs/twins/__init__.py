"""Models with the examples' names and tensors that need only NumPy.

A stand-in image takes up to two minutes to install the real ones' packages. The fresh clone of
tests/test_installation.py serves the real ones.
"""

import shutil
from pathlib import Path

from tests.tritonup.bulk.support import MODELS


def write_twins(repository):
    """They take the place of whatever the folder has."""
    shutil.rmtree(repository, ignore_errors=True)
    for name in ("linear_regression_model", "sentiment"):
        shutil.copytree(Path(__file__).with_name(name), repository / name)
    for name in ("llama-3.2", "smollm"):
        shutil.copytree(MODELS / "parrot", repository / name)
    return repository
