"""Run the whole matrix, or the cells that match, and print the counts for docs/faults.md."""

import argparse
import fnmatch
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults import cell as one_cell
from tests.faults import matrix
from tests.faults.summary import summary
from tests.rig.rig import Rig, unavailable


def main():
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'update/*/reboot'")
    parser.add_argument("--jobs", type=int, default=4, help="how many rigs run at once")
    arguments = parser.parse_args()
    cells = [
        cell
        for cell in matrix.cells()
        if any(fnmatch.fnmatch(str(cell), pattern) for pattern in arguments.patterns)
    ]
    if problem := unavailable() or (not cells and "no cell matches"):
        parser.error(problem)
    # The slow ones first, so that the jobs end together.
    cells.sort(key=lambda cell: (cell.scenario == "update", not cell.waits_out_a_timeout))
    logs, outcomes, began = Path(tempfile.mkdtemp(prefix="tritonup-faults-")), {}, time.monotonic()
    queue = iter(cells)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = [pool.submit(_job, queue, outcomes, logs) for _ in cells[: arguments.jobs]]
        try:
            for job in jobs:
                job.result()
        finally:
            list(queue)  # After Ctrl-C, no further cell starts.
    print(
        f"\n{summary(outcomes)}\n\n{len(cells)} cells in {(time.monotonic() - began) / 60:.0f} min"
    )
    if None in outcomes.values():
        sys.exit(f"The logs of the failures are in {logs}")
    logs.rmdir()


def _job(queue, outcomes, logs):
    """Updates come last in the queue, and share one deployment for as long as they pass."""
    with Rig() as rig:
        shared = None
        for cell in queue:
            began = time.monotonic()
            try:
                if cell.scenario == "update":
                    shared = shared or one_cell.serving(rig)
                    outcomes[cell] = one_cell.run(shared, cell)
                else:
                    outcomes[cell] = one_cell.run_new(rig, cell)
                verdict = f"passed: {outcomes[cell]}"
            except Exception as error:
                outcomes[cell], verdict = None, f"FAILED: {error!r:.200}"
                log = traceback.format_exc() + (shared.project.log if shared else "")
                (logs / str(cell).replace("/", ".")).write_text(log)
                shared = None
                rig.digitalocean.empty()
            print(f"{cell!s:32}{time.monotonic() - began:4.0f} s  {verdict}", flush=True)
        if shared:
            one_cell.remove(shared, "destroy")


if __name__ == "__main__":
    main()
