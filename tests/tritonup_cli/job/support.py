"""Jobs as processes, on a model whose rows can be held up."""

import json
import os
import shutil
import subprocess
from contextlib import suppress

import psutil

from tests.support.environment import CHECKOUT
from tests.tritonup.guard.support import until

PATIENCE = 600


def add_model(project):
    """`shout` fails on `invalid`, and holds `wait PATH` until that file exists."""
    shutil.copytree(CHECKOUT / "tests/tritonup/bulk/models/shout", project.models / "shout")


def write_rows(project, name, *texts):
    """Returns the arguments of a job on these rows. One is sent at a time."""
    (project.path / f"{name}.csv").write_text("text\n" + "".join(f"{text}\n" for text in texts))
    files = ("--input", f"{name}.csv", "--output", f"{name}.jsonl")
    return ("run", "shout", *files, "--batch-size", "1", "--concurrency", "1")


def answers(project, name):
    """Each row's answer so far, or `None` where it failed."""
    path = project.path / f"{name}.jsonl"
    records = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else ())
    return [None if one.get("error") else one["output"]["loud"][0] for one in records]


class Started:
    """A job in a session of its own, as a shell would start it. Leaving kills what is left."""

    def __init__(self, project, *arguments, **streams):
        self._files = [project.workdir / f"{os.urandom(4).hex()}.{end}" for end in ("out", "err")]
        with self._files[0].open("w") as out, self._files[1].open("w") as err:
            self.process = subprocess.Popen(
                ["tritonup", *arguments, "--json"],
                cwd=project.path,
                env=project.env,
                start_new_session=True,
                **{"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err} | streams,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill(with_children=True)

    @property
    def said(self):
        return self._files[1].read_text()

    def until(self, condition):
        """`condition` is a function, or words for the job to say."""
        holds = (lambda: condition in self.said) if isinstance(condition, str) else condition
        until(lambda: holds() or self.process.poll() is not None, PATIENCE)
        assert holds(), self.said

    def signal(self, number):
        """To its whole process group, as a terminal does."""
        os.killpg(self.process.pid, number)

    def kill(self, *, with_children=False):
        if self.process.poll() is None:
            family = psutil.Process(self.process.pid).children(recursive=True)
            for one in (self.process, *(family if with_children else ())):
                with suppress(psutil.NoSuchProcess):
                    one.kill()
        self.process.wait()

    def report(self, code):
        assert self.process.wait(PATIENCE) == code, self.said
        return json.loads(self._files[0].read_text())
