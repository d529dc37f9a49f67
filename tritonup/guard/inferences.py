"""Count the requests that a host's Triton has answered."""

from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from tritonup.errors import InferenceError, UnreachableError
from tritonup.ops.figures import samples
from tritonup.ops.server import ServerAddress, reading


def answered(outputs: Mapping[str, Any]) -> int | None:
    """Since Triton last started, or `None` if it does not answer. `outputs` are the stack's."""
    try:
        with reading(server := ServerAddress.from_outputs(outputs)) as reader:
            if not (metrics := reader.get(server.metrics_url)).ok:
                return None
            counts, models = _successes(metrics.text), f"{server.http_url}/v2/models"
            configs = {name: reader.get(f"{models}/{quote(name)}/config").json() for name in counts}
    except (InferenceError, UnreachableError, ValueError):
        return None
    # Triton counts a request to an ensemble once for the ensemble, and again for each step.
    steps: Counter[str] = Counter()
    for name, config in configs.items():
        for step in config.get("ensemble_scheduling", {}).get("step", ()):
            steps[step["model_name"]] += counts[name]
    return (counts - steps).total()


def _successes(metrics: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for name, labels, value in samples(metrics):
        if name == "nv_inference_request_success":
            counts[labels.get("model", "")] += int(value)
    return +counts
