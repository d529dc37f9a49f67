"""The liveness probe: `alive.py PORT MODELS`. What it prints goes into the pod's events.

Triton goes on calling itself live when a Python model's process has died, and starts no other.
"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tritonup import model_processes
else:
    import model_processes


def fault(port: int, models: Path) -> str | None:
    try:
        if model_processes.ask(port, "/v2/health/live") is None:
            return "Triton says that it is not live."
        triton, names = model_processes.find_triton(1), [one.name for one in models.iterdir()]
        dead = model_processes.dead_models(triton, port, names) if triton else []
    except OSError as error:
        return f"Triton does not answer: {error}"
    return f"A process of these models has died: {', '.join(dead)}" if dead else None


if __name__ == "__main__":
    sys.exit(fault(int(sys.argv[1]), Path(sys.argv[2])))
