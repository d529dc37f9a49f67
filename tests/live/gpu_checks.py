"""The correctness part of benchmarks/gpu, on the GPU that the smoke test deploys to."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu import repository
from benchmarks.gpu.checks.table import Check
from benchmarks.gpu.repository import COMPARED, TENSOR_FILES, WIDE_DECODER, WIDE_ENCODER
from tests.live.scratch import CommandError, say
from tests.support.environment import BIN, CHECKOUT
from tritonup.paths import state_dir
from tritonup.repository.selection import at_home

CHOICE, REHEARSAL = "TRITONUP_LIVE_CHECKS", "TRITONUP_LIVE_REHEARSAL"
_MODELS = (*COMPARED, WIDE_ENCODER)
# A `.pt2` file loads in later releases of torch, and the default image has an early 2.10.
_EXPORTER = ("--with=torch==2.9.1", "--with=onnx")
_NOT_LOADED = re.compile(r"(?:failed to load '|Triton could not load `)([\w-]+)['`](?::\n)?(.*)")
_MINUTES = 20
# With less, the guard might delete the server first, and `up` would rent another.
_LEAST_SECONDS_LEFT = 600


class GpuChecks:
    def __init__(self, target, settings, own_model, folder):
        """Writes the models into `folder`. Call it before anything is rented."""
        self._target, self._own, self._rows, self._file = target, own_model, [], None
        chosen = _chosen()
        self._why_not = target.why_no_gpu_checks(settings) if chosen else f"{CHOICE} is none"
        self._absent = {name: f"{CHOICE} leaves it out" for name in _MODELS if name not in chosen}
        self._absent[WIDE_DECODER] = "the smoke test does not serve the portable language engine"
        self._models = []
        self.settings = {"models": own_model}
        if self._why_not:
            return
        if TENSOR_FILES.keys() & chosen:
            _write_networks(folder)
        root = folder / "models"
        repository.write_repository(root, folder, without=self._absent)
        self._models = sorted(each.name for each in root.iterdir())
        theirs = at_home(Path(settings.get("modelRepository", CHECKOUT / "model_repository")))
        shutil.copytree(theirs / own_model, root / own_model)
        say("`pulumi up` will warn that they are not pinned and get no test request. That is fine.")
        self.settings = {"modelRepository": str(root)} | self._selection

    @property
    def _selection(self):
        # Without a test request, a model that answers wrongly fails its own rows and not `up`.
        models = [self._own, *self._models]
        return {"models": ",".join(models), "skipProof": ",".join(self._models)}

    def up(self, scratch, minutes):
        """`pulumi up`, again without the models that did not load. Returns what it printed."""
        while True:
            try:
                return scratch.run("pulumi", "up", "--yes", "--skip-preview", minutes=minutes)
            except CommandError as error:
                if not (self._leave_out(error.output) and self._has_time(scratch)):
                    self._rows.append(Check("pulumi up", _last_error(error), False))
                    raise
            for key, value in self._selection.items():
                scratch.run("pulumi", "config", "set", key, value)

    def run(self, scratch):
        """In a process of its own, so that neither Ctrl-C nor a hang holds up the clean-up."""
        if self._why_not:
            self._rows.append(Check("the GPU checks", self._why_not, None))
            return
        self._file = scratch.folder / "checks.jsonl"
        program = ["env", f"PYTHONPATH={CHECKOUT}", sys.executable, "-m", "tests.live.on_the_gpu"]
        try:
            scratch.run(*program, self._file.name, input=json.dumps(self._absent), minutes=_MINUTES)
        except BaseException as error:
            why = str(error) or "They were interrupted."
            self._collect(Check("the remaining checks", why, False))
            if not isinstance(error, CommandError):
                raise
        else:
            self._collect()

    def report(self, stack):
        """Show the table, and save it. Returns what to fail with, if a check has failed."""
        if not self._rows:
            return ""
        day = time.strftime("%Y-%m-%d", time.gmtime())
        title = f"tritonup {_commit()} on {self._target.name}, {day}"
        title += ", a rehearsal with no GPU" * bool(os.environ.get(REHEARSAL))
        table = "\n".join([title, *map(str, self._rows), ""])
        file = state_dir() / "gpu-checks" / f"{stack}.txt"
        file.parent.mkdir(exist_ok=True)
        file.write_text(table, encoding="utf-8")
        say(f"\n{table}\nThe table is saved in {file}. Please send it to us, whatever it says.")
        failed = [row.subject for row in self._rows if row.passed is False]
        return f"These checks failed: {', '.join(failed)}. See {file}." if failed else ""

    def _collect(self, *more):
        lines = self._file.read_text().splitlines() if self._file.exists() else []
        self._rows += [*(Check(*json.loads(line)) for line in lines), *more]

    def _leave_out(self, output):
        """Returns whether `up` named any of the checks' models as not loaded."""
        reasons = dict(_NOT_LOADED.findall(output))
        for name in (failed := [name for name in self._models if name in reasons]):
            self._rows.append(Check(f"{name} loads", reasons[name].lstrip(), False))
            self._absent[name] = f"{name} did not load"
            self._models.remove(name)
        return bool(failed)

    def _has_time(self, scratch):
        if not self._target.rents:
            return True
        cost = json.loads(scratch.run("tritonup", "cost", "--json", quiet=True))
        return cost["state"] == "billing" and (cost["secondsLeft"] or 0) > _LEAST_SECONDS_LEFT


def _chosen():
    words = os.environ.get(CHOICE, "").replace(",", " ").split() or _MODELS
    if words == ["none"]:
        return set()
    if not set(words) <= set(_MODELS):
        pytest.fail(f"{CHOICE} takes `none`, or some of {', '.join(_MODELS)}.", pytrace=False)
    return set(words)


def _write_networks(folder):
    say("\nMaking the checks' models. The first time, this downloads torch.")
    uv = [BIN / "uv", "run", "--no-project", "--isolated", f"--python={sys.executable}", *_EXPORTER]
    command = [*uv, "python", "-W", "ignore", repository.NETWORKS, folder]
    if subprocess.run(command, cwd=folder, timeout=3600, check=False).returncode:
        pytest.fail(
            f"The checks' models could not be made, and nothing was rented. The cause is above. "
            f"To deploy without the checks, set {CHOICE}=none.",
            pytrace=False,
        )


def _last_error(error):
    _, found, rest = error.output.rpartition("error: ")
    return rest.partition("\nResources:")[0] if found else str(error)


def _commit():
    command = ["git", "describe", "--always", "--dirty"]
    if not shutil.which("git"):
        return "of unknown commit"
    done = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=False)
    return done.stdout.strip() or "of unknown commit"
