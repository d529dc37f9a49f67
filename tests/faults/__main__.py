"""Run the matrix, or the cells that match, and print the counts for docs/developing/faults.md."""

import argparse
import fnmatch
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults import cell as one_cell
from tests.faults import matrix, summary
from tests.rig.rig import Rig, unavailable


def main():
    parser = argparse.ArgumentParser(prog="tests/faults/run", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'update/*/reboot'")
    parser.add_argument("--jobs", type=int, default=4, help="how many rigs run at once")
    parser.add_argument(
        "--folder", type=Path, help="for outcomes and logs; cells that passed there are skipped"
    )
    arguments = parser.parse_args()
    cells = [
        cell
        for cell in matrix.cells()
        if any(fnmatch.fnmatch(str(cell), pattern) for pattern in arguments.patterns)
    ]
    if problem := unavailable() or (not cells and "no cell matches"):
        parser.error(problem)
    folder = arguments.folder or Path(tempfile.mkdtemp(prefix="tritonup-faults-"))
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "outcomes.jsonl"
    earlier = summary.read(record)
    due = [cell for cell in cells if not earlier.get(cell)]
    print(f"{len(due)} cells to run. To resume, add --folder {folder}", flush=True)

    # Updates together, and the slow cells early, so that the jobs end at about the same time.
    due.sort(key=lambda cell: (cell.scenario != "update", not cell.waits_out_a_timeout))
    queue = iter(due)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        jobs = [pool.submit(_job, queue, record) for _ in due[: arguments.jobs]]
        try:
            for job in jobs:
                job.result()
        finally:
            list(queue)  # After Ctrl-C, no further cell starts.
    outcomes = summary.read(record)
    print(f"\n{summary.summary(outcomes)}")
    if not all(map(outcomes.get, cells)):
        sys.exit(f"The logs of the failures are in {folder}")


def _job(queue, record):
    """Updates share one deployment for as long as they pass."""
    with Rig() as rig:
        shared = None
        for cell in queue:
            began = time.monotonic()
            try:
                if cell.scenario == "update":
                    shared = shared or one_cell.serving(rig)
                    outcome = one_cell.run(shared, cell)
                else:
                    if shared:
                        one_cell.remove(shared, "destroy")
                    shared = None
                    outcome = one_cell.run_new(rig, cell)
                verdict = "passed"
            except Exception as error:
                outcome, verdict = None, f"FAILED: {error!r:.200}"
                log = traceback.format_exc() + (shared.project.log if shared else "")
                record.with_name(str(cell).replace("/", ".") + ".log").write_text(log)
                shared = None
                rig.digitalocean.empty()
            summary.note(record, cell, outcome)
            print(f"{cell!s:32}{time.monotonic() - began:4.0f} s  {verdict}", flush=True)
        if shared:
            one_cell.remove(shared, "destroy")


if __name__ == "__main__":
    main()
