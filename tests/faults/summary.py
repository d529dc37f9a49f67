"""The outcomes of a run, in a file from which it can be resumed, and as Markdown."""

import json
from dataclasses import asdict
from itertools import groupby

from tests.faults import matrix
from tests.faults.cell import Outcome


def note(record, cell, outcome):
    """A failed cell's outcome is None."""
    with record.open("a") as file:
        file.write(json.dumps([str(cell), outcome and asdict(outcome)]) + "\n")


def read(record):
    """Each cell's latest outcome."""
    noted = dict(map(json.loads, record.read_text().splitlines() if record.exists() else ()))
    ran = [cell for cell in matrix.cells() if str(cell) in noted]
    return {cell: noted[str(cell)] and Outcome(**noted[str(cell)]) for cell in ran}


def summary(outcomes):
    lines = [
        "| Fault | Cells | Run | Passed | Ridden out | Needed `pulumi cancel` | Longest `up` |",
        "|---|---|---|---|---|---|---|",
    ]
    for fault in (*matrix.FAULTS, "all"):
        cells = [cell for cell in matrix.cells() if fault in (cell.fault, "all")]
        ran = [outcomes[cell] for cell in cells if cell in outcomes]
        passed = list(filter(None, ran))
        figures = (
            *(len(cells), len(ran), len(passed)),
            sum(one.rode_it_out for one in passed),
            sum(one.needed_cancel for one in passed),
            f"{max(one.seconds_to_end for one in passed):.0f} s" if passed else "",
        )
        lines.append(f"| {fault} | {' | '.join(map(str, figures))} |")
    failed = [cell for cell, outcome in outcomes.items() if not outcome]
    missing = [cell for cell in matrix.cells() if cell not in outcomes]
    return "\n".join(lines + _listed("Failed", failed) + _listed("Not run", missing))


def _listed(title, cells):
    places = groupby(cells, lambda cell: f"{cell.scenario}/{cell.phase}")
    items = [f"- `{place}`: {', '.join(cell.fault for cell in some)}" for place, some in places]
    return ["", f"{title}:", "", *items] if items else []
