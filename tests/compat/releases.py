"""The released versions: what each offered, and its code."""

import json
import subprocess
import sys
from pathlib import Path

from tests.rig.cache import RigError, cached, sh
from tests.support.environment import CHECKOUT, scrubbed

RECORDS = Path(__file__).with_name("records")
RELEASES = sorted(path.stem for path in RECORDS.glob("*.json"))


def record_file(release):
    return RECORDS / f"{release}.json"


def record_of(release):
    return json.loads(record_file(release).read_text())


def code_of(commit):
    """A cached folder with the files of `commit`."""

    def extract(folder):
        archive = folder / "code.tar"
        try:
            sh("git", "-C", CHECKOUT, "archive", "--output", archive, commit)
        except RigError as error:
            raise RigError(
                f"These tests run the code of commit {commit}, and git cannot find it here. In a "
                f"shallow clone, run `git fetch --unshallow`.\n{error}"
            ) from None
        sh("tar", "-xf", archive, "-C", folder)
        archive.unlink()

    return cached("release", [commit], extract)


def surface_of(root, *, record=None):
    """What the code in `root` offers. With a `record` file, only the names in it are looked up."""
    command = [sys.executable, "-I", Path(__file__).with_name("surface.py"), root]
    command += [record] if record else []
    # Its standard error says why a module did not import, and pytest shows that on a failure.
    return json.loads(subprocess.check_output(command, env=scrubbed(), timeout=600))
