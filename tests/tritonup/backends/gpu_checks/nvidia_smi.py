"""`nvidia-smi`'s two queries, for one card on which some real processes are said to hold memory.

SMI_MARK is a text in those processes' command lines, and SMI_VIEW is where it is run:

host        It lists their ids, as it does in a virtual machine too.
container   It lists the host's ids, which this /proc lacks, as older drivers do.
hidden      It lists no process.
wsl         Each process's memory is `[N/A]`.
mig         It may read neither the card's memory nor a process's.
broken      The driver was updated, and the host has not rebooted.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

UUID, TOTAL, IDLE, EACH = "GPU-5d3c1f0e-8a41-4c7b-9e02-7b1a6c9d2f34", 20475, 2, 600
_NO_SUCH_ID = 2**22  # Linux gives out none from here on.


def holders():
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.environ["SMI_MARK"].encode() in file.read_bytes():
                yield int(file.parent.name)


def rows(query, view):
    pids, denied = list(holders()), "[Insufficient Permissions]"
    if query == "--query-gpu":
        total, used = (denied, denied) if view == "mig" else (TOTAL, IDLE + EACH * len(pids))
        card = {"name": "NVIDIA RTX 4000 Ada Generation", "uuid": UUID}
        return [card | {"driver_version": "580.105.08", "memory.total": total, "memory.used": used}]
    used = {"wsl": "[N/A]", "mig": denied}.get(view, EACH)
    shift = _NO_SUCH_ID * (view == "container")
    return [{"pid": pid + shift, "used_memory": used} for pid in pids if view != "hidden"]


def main(view):
    options = dict(word.split("=") for word in sys.argv[1:])
    if view == "broken":
        return "Failed to initialize NVML: Driver/library version mismatch", 18
    if options.pop("--id", "0") not in ("0", UUID):
        return "No devices were found", 6
    if options.pop("--format", "") != "csv,noheader,nounits" or len(options) != 1:
        return "Invalid combination of input arguments.", 2
    ((query, fields),) = options.items()
    if query not in ("--query-gpu", "--query-compute-apps"):
        return "Invalid combination of input arguments.", 2
    try:
        lines = [", ".join(str(row[f]) for f in fields.split(",")) for row in rows(query, view)]
    except KeyError as field:
        return f'Field "{field.args[0]}" is not a valid field to query.', 2
    return "\n".join(lines), 0


if __name__ == "__main__":
    said, status = main(os.environ["SMI_VIEW"])
    sys.stdout.write(said and f"{said}\n")
    sys.exit(status)
