import json
import shutil
import signal
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tests.support.triton import wait_for
from tritonup.client import connect

TOKEN = "hf_only_for_this_test"


def add_models(project):
    shutil.copytree(Path(__file__).with_name("models"), project.models, dirs_exist_ok=True)


def as_json(project, *arguments, code=0, **options):
    result = project.tritonup(*arguments, "--json", check=False, **options)
    assert result.code == code, result.output
    return json.loads(result.stdout)


def refusal(project, *arguments, **options):
    result = project.tritonup(*arguments, check=False, **options)
    assert (result.code, result.stdout, result.stderr[:7]) == (1, "", "error: "), result.output
    return result.stderr


def echo(outputs, text, rows=1):
    with connect(outputs) as client:
        return client.infer("echo", {"text": np.array([[text]] * rows)})


@contextmanager
def busy(outputs, text="hello", rows=3):
    """One request after another, whatever their answers."""
    done = threading.Event()

    def work():
        while not done.wait(0.02):
            try:
                echo(outputs, text, rows)
            except Exception:
                continue

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Running:
    def __init__(self, process, log):
        self.process, self._log = process, log

    @property
    def output(self):
        return self._log.read_bytes().decode()

    def shows(self, text, times=1):
        wait_for(lambda: self.output.count(text) >= times or self.process.poll() is not None)
        assert self.output.count(text) >= times, self.output


@contextmanager
def running(project, *arguments, env=None):
    """A command that runs until it is stopped, and must then end cleanly."""
    with tempfile.NamedTemporaryFile(dir=project.workdir) as log:
        command = ["tritonup", *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=project.path, env=project.env | (env or {}), stdout=log, stderr=log
        )
        started = Running(process, Path(log.name))
        try:
            yield started
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0, started.output
            assert "Traceback" not in started.output, started.output
        finally:
            process.kill()
            process.wait()
