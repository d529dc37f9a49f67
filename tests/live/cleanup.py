"""Destroy a scratch deployment, however its test ended, and see that nothing is left."""

import shutil
import signal
import time
from contextlib import contextmanager, suppress

from tests.live.scratch import CommandError, say

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# SageMaker lets go of an endpoint only once it is created, which can take an hour.
_DESTROY_MINUTES = 75
# A cloud's listings can lag behind a deletion.
_LAG_SECONDS = 120


@contextmanager
def interruptible():
    """The first Ctrl-C, `kill` or hang-up raises. Yields a function after which none does."""
    raising = True

    def hold():
        nonlocal raising
        raising = False

    def on_signal(*_):
        if raising:
            hold()
            raise KeyboardInterrupt

    before = {number: signal.signal(number, on_signal) for number in _ENDINGS}
    try:
        yield hold
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def clean_up(target, scratch):
    """Returns what is wrong. With nothing wrong, the scratch project is removed too."""
    say("Cleaning up. Ctrl-C does not stop this.")
    try:
        _destroy(target, scratch)
        deadline = time.monotonic() + _LAG_SECONDS
        while (left := target.holdings(scratch)) and time.monotonic() < deadline:
            time.sleep(5)
    except Exception as error:
        return f"The clean-up failed: {error}\n{_what_is_left(target, scratch)}"
    if left:
        return f"`pulumi destroy` did not remove everything.\n{_what_is_left(target, scratch)}"
    shutil.rmtree(scratch.folder)
    say(f"{target.name} confirms that nothing of {scratch.stack} is left.")
    return ""


def _destroy(target, scratch):
    def attempt():
        with suppress(CommandError):
            scratch.run("pulumi", "cancel", "--yes", quiet=True)  # A killed `up` leaves its lock.
        with suppress(Exception):  # It only tells what to look for afterwards.
            scratch.read_state()
        scratch.run("pulumi", "destroy", "--yes", "--skip-preview", minutes=_DESTROY_MINUTES)

    try:
        attempt()
    except CommandError:
        if target.rents:  # This deletes what bills through the cloud's API, without Pulumi.
            with suppress(CommandError):
                scratch.run("tritonup", "reap", "--now", minutes=_DESTROY_MINUTES)
        attempt()


def _what_is_left(target, scratch):
    try:
        left = ", ".join(target.holdings(scratch)) or "nothing that it lists"
    except Exception as error:
        left = f"unknown, so a server may still bill ({error})"
    return (
        f"Left on {target.name}: {left}.\nThe state is kept. To finish:\n{scratch.way_to_clean_up}"
    )
