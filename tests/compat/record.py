"""Record a release: `.venv/bin/python -m tests.compat.record COMMIT`."""

import json
import sys

from tests.compat.releases import code_of, record_file, surface_of
from tests.rig.cache import sh
from tests.support.environment import CHECKOUT


def main(revision):
    commit = sh("git", "-C", CHECKOUT, "rev-parse", "--short=7", f"{revision}^{{commit}}").strip()
    record = surface_of(code_of(commit))
    record_file(commit).write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")
    print(f"Wrote {record_file(commit)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
