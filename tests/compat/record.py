"""Record a release: `.venv/bin/python -m tests.compat.record COMMIT`.

It deploys the release to each target's stand-ins to see its outputs, so it needs the rig.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from tests.compat.releases import code_of, record_file, surface_of
from tests.compat.targets import TARGETS
from tests.rig.cache import sh
from tests.support.environment import CHECKOUT, scrubbed


def outputs_of(code, target):
    print(f"Deploying to {target}", flush=True)
    with tempfile.TemporaryDirectory() as folder, TARGETS[target](code, Path(folder)) as stack:
        stack.deploy(code)
        return stack.output_kinds()


def main(revision):
    commit = sh("git", "-C", CHECKOUT, "rev-parse", "--short=7", f"{revision}^{{commit}}").strip()
    code = code_of(commit)
    record = surface_of(code)
    with patch.dict(os.environ, scrubbed(), clear=True):
        record["outputs"] = {target: outputs_of(code, target) for target in record["settings"]}
    record_file(commit).write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    print(f"Wrote {record_file(commit)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
