"""Models with the examples' names and tensors that need only NumPy.

A stand-in image takes up to two minutes to install the real ones' packages. The fresh clone of
tests/test_installation.py serves the real ones.
"""

import shutil
from pathlib import Path

from tests.support.environment import CHECKOUT
from tests.tritonup.bulk.support import MODELS


def write_twin(repository, name):
    shutil.copytree(Path(__file__).with_name(name), repository / name)


def write_twins(repository):
    """They take the place of whatever the folder has."""
    shutil.rmtree(repository, ignore_errors=True)
    for name in ("linear_regression_model", "sentiment"):
        write_twin(repository, name)
    for name in ("word_count", "word_counter", "word_splitter"):  # These need no twin.
        shutil.copytree(CHECKOUT / "model_repository" / name, repository / name)
    for name in ("llama-3.2", "smollm"):
        shutil.copytree(MODELS / "parrot", repository / name)
    return repository
