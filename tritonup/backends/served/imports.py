"""Importing torch and transformers, which make a million objects that live for good."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting() -> Iterator[None]:
    """Hide what the block makes from the garbage collector, so load no weights in it.

    Searching those objects would lengthen the import by half, and later hold up requests.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
