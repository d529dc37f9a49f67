"""Python's garbage collector, set for a process that mostly imports and soon ends."""

import atexit
import gc

_ALLOCATIONS = 50_000  # Between two collections, in place of 700.


def collect_rarely() -> None:
    """For entry points. Searching the SDKs' objects would take a third of a short run's time."""
    gc.set_threshold(_ALLOCATIONS)
    atexit.register(gc.freeze)  # The last search of all frees only what the exit frees anyway.
