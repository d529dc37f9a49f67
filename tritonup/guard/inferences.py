"""Count the requests, rows and tokens that a host's Triton has answered."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from tritonup.errors import InferenceError, UnreachableError
from tritonup.guard.servers import Work
from tritonup.monitoring import usage
from tritonup.ops.figures import samples
from tritonup.ops.server import Reader, ServerAddress, reading

_REQUESTS, _ROWS = "nv_inference_request_success", "nv_inference_count"
_TOKENS = ("vllm:prompt_tokens_total", "vllm:generation_tokens_total")


def answered(outputs: Mapping[str, Any]) -> int | None:
    """The requests since Triton last started, or `None` if it does not answer."""
    return work(outputs).requests


def work(outputs: Mapping[str, Any]) -> Work:
    """Since Triton last started. `outputs` are the stack's."""
    try:
        with reading(server := ServerAddress.from_outputs(outputs)) as reader:
            if not (metrics := reader.get(server.metrics_url)).ok:
                return Work()
            counts, models = _by_model(metrics.text), f"{server.http_url}/v2/models"
            configs = {
                name: reader.get(f"{models}/{quote(name)}/config").json()
                for name in +counts[_REQUESTS]
            }
            # An engine need not count tokens, and the OpenAI front sees only its own requests.
            tokens = max(
                sum(counts[name].total() for name in _TOKENS), _fronts_tokens(reader, server)
            )
    except (InferenceError, UnreachableError, ValueError):
        return Work()
    requests, rows = (_without_steps(counts[name], configs) for name in (_REQUESTS, _ROWS))
    return Work(requests, rows, tokens or None)


def _without_steps(counts: Counter[str], configs: Mapping[str, Any]) -> int:
    """Triton counts a request to an ensemble once for the ensemble, and again for each step."""
    steps: Counter[str] = Counter()
    for name, config in configs.items():
        for step in config.get("ensemble_scheduling", {}).get("step", ()):
            steps[step["model_name"]] += counts[name]
    return (counts - steps).total()


def _by_model(metrics: str) -> defaultdict[str, Counter[str]]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, labels, value in samples(metrics):
        counts[name][labels.get("model", "")] += int(value)
    return counts


def _fronts_tokens(reader: Reader, server: ServerAddress) -> int:
    with suppress(InferenceError, UnreachableError):
        if (url := usage.url(server)) and (counted := reader.get(url)).ok:
            rows = usage.Usage.parse(counted.text).rows
            return sum((row.prompt_tokens or 0) + (row.completion_tokens or 0) for row in rows)
    return 0
