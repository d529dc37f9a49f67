"""The outcomes of a run as Markdown. A failed cell's outcome is None."""

from tests.faults import matrix


def summary(outcomes):
    rows = [
        "| Fault | Cells | Passed | Ridden out | Needed `pulumi cancel` | Longest `up` |",
        "|---|---|---|---|---|---|",
    ]
    for fault in (*matrix.FAULTS, "all"):
        if ran := [one for cell, one in outcomes.items() if fault in (cell.fault, "all")]:
            passed = list(filter(None, ran))
            figures = (
                len(ran),
                len(passed),
                sum(one.rode_it_out for one in passed),
                sum(one.needed_cancel for one in passed),
                f"{max((one.seconds_to_end for one in passed), default=0):.0f} s",
            )
            rows.append(f"| {fault} | {' | '.join(map(str, figures))} |")
    unproven = [
        str(cell)
        for cell, one in outcomes.items()
        if one and one.served == "new" and not one.rode_it_out
    ]
    failed = [str(cell) for cell, one in outcomes.items() if not one]
    lists = {"The new release served although `up` failed": unproven, "Failed": failed}
    notes = [f"\n{title}: {', '.join(sorted(names))}" for title, names in lists.items() if names]
    return "\n".join(rows + notes)
