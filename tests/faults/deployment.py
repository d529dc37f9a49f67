"""A `do-gpu` stack in a rig of its own, and a `pulumi up` that can be watched and killed."""

import contextlib
import hashlib
import json
import random
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil

from tests.rig.certificates import APT
from tests.support.environment import CHECKOUT
from tritonup.client import HttpClient
from tritonup.errors import TritonupError

STACK = "do-gpu"
HUNG_SECONDS = 600


class Deployment:
    """It has one model, `scale`, whose factor tells one release from the next."""

    def __init__(self, rig, flavour="preinstalled"):
        self.rig, self.api = rig, rig.digitalocean
        self.api.flavour, self.api.gpu_limit = flavour, 1
        self.project = rig.project(STACK, config={"models": ["scale"]})
        self.factor = 1

    def write_release(self, size=1 << 16):
        self.factor += 1
        folder = self.project.models / "scale/1"
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / "tests/support/scale_model/config.pbtxt", folder.parent)
        shutil.copy(Path(__file__).with_name("model") / "model.py", folder)
        weights = random.Random(self.factor).randbytes(size)
        (folder / "weights.bin").write_bytes(weights)
        about = {"factor": self.factor, "sha256": hashlib.sha256(weights).hexdigest(), "site": APT}
        (folder / "about.json").write_text(json.dumps(about))

    @property
    def host(self):
        """That of the newest droplet, once it has been switched on."""
        with contextlib.suppress(KeyError, ValueError):
            return self.api.host(max(list(self.api.droplets)))
        return None

    def answer(self):
        """The factor with which a client is answered, or None. It goes by the stack's outputs."""
        outputs = self.project.outputs(STACK)
        url, key, ca = (outputs[name] for name in ("httpUrl", "apiKey", "caCert"))
        with (
            contextlib.suppress(TritonupError),
            HttpClient(url, api_key=key, ca_cert=ca, timeout=30) as client,
        ):
            return client.infer("scale", {"x": np.float32([1])})["y"].item()
        return None


class Up:
    """`pulumi up` in the background. It ends with its block, and so does all that it started."""

    def __init__(self, project):
        self._project, self._log = project, project.workdir / "up.log"
        self._family, self._copied = [], 0
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                ["pulumi", "--non-interactive", "up", "--yes", "--skip-preview", "--stack", STACK],
                cwd=project.path,
                env=project.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._copy_log()

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def code(self):
        return self._process.poll()

    def until(self, condition):
        """Returns whether the condition came to hold before `pulumi` ended."""
        deadline = time.monotonic() + HUNG_SECONDS
        while not condition():
            if self.code is not None:
                self._copy_log()
                return False
            assert time.monotonic() < deadline, f"`pulumi up` hangs:\n{self.output[-1500:]}"
            time.sleep(0.1)
        return True

    def wait(self):
        self.until(lambda: False)

    def kill(self, *, alone=False):
        """`alone` spares the program and the providers, as a `kill -9` of the one process does."""
        running = [psutil.Process(self._process.pid)] if self.code is None else []
        for parent in [*running, *self._family]:
            with contextlib.suppress(psutil.NoSuchProcess):
                parent.suspend()
                self._family += parent.children(recursive=True)
        for member in running + ([] if alone else self._family):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self._process.wait()

    def _copy_log(self):
        output = self.output
        self._project.log += output[self._copied :]
        self._copied = len(output)
