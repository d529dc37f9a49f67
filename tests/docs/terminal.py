"""A reader's terminal: variables and the folder carry over from one command to the next."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.support.triton import wait_for

# With `-a` plain variables are exported too, and so reach the next command.
_SCRIPT = "set -a -e -o pipefail\ntrap 'env -0 > \"$0\"' EXIT\n"


class Terminal:
    """A context manager. What still runs at its end is stopped."""

    def __init__(self, scratch, folder, env):
        self._scratch, self._count, self._serving = Path(scratch), 0, []
        self._scratch.mkdir(parents=True, exist_ok=True)
        self.env = env | {"PWD": str(folder)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop_serving()

    def run(self, text, *, input="", timeout=1800):
        """Returns what it printed. A failure raises, with that."""
        process, log, after = self._start(text, input)
        try:
            process.wait(timeout)
        except BaseException:
            _stop(process)
            raise
        assert process.returncode == 0, f"exited with {process.returncode}:\n{log.read_text()}"
        self.env = dict(one.split("=", 1) for one in after.read_text().split("\0") if one)
        return log.read_text()

    def serve(self, text, ready):
        """Start a command that does not end, and wait until it has printed `ready`."""
        process, log, _ = self._start(text, "")
        self._serving.append(process)
        wait_for(lambda: ready in log.read_text() or process.poll() is not None)
        time.sleep(0.1)
        assert process.poll() is None, f"ended with {process.returncode}:\n{log.read_text()}"
        return log.read_text()

    def stop_serving(self):
        while self._serving:
            _stop(self._serving.pop())

    def _start(self, text, input):
        self._count += 1
        log, after, typed = (self._scratch / f"{self._count}.{end}" for end in ("log", "env", "in"))
        typed.write_text(input)
        with log.open("w") as output, typed.open() as keys:
            process = subprocess.Popen(
                ["bash", "-c", _SCRIPT + text, after],
                cwd=self.env["PWD"],
                env=self.env,
                stdin=keys,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        return process, log, after


def _stop(process):
    def gone():
        process.poll()
        try:
            os.killpg(process.pid, 0)
        except ProcessLookupError:
            return True

    with suppress(ProcessLookupError, AssertionError):
        os.killpg(process.pid, signal.SIGTERM)
        wait_for(gone, 10)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
