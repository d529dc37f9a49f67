"""Count the requests that a droplet's Triton has answered."""

import tempfile
from collections import Counter
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import requests
from prometheus_client.parser import text_string_to_metric_families

_SECONDS = 10


def answered(outputs: Mapping[str, Any]) -> int | None:
    """Since Triton last started, or `None` if it does not answer. `outputs` are the stack's."""
    if not outputs.get("metricsUrl"):
        return None
    with requests.Session() as session, tempfile.NamedTemporaryFile("w", suffix=".pem") as ca:
        ca.write(outputs.get("caCert", ""))
        ca.flush()

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {outputs.get('apiKey', '')}"
            return request

        def get(url: str) -> requests.Response:
            return session.get(
                url, auth=authorize, verify=ca.name, timeout=_SECONDS, allow_redirects=False
            )

        try:
            metrics = get(outputs["metricsUrl"])
            metrics.raise_for_status()
            counts = _successes(metrics.text)
            models = f"{outputs['httpUrl']}/v2/models"
            configs = {name: get(f"{models}/{quote(name)}/config").json() for name in counts}
        except (requests.RequestException, ValueError):
            return None
    # Triton counts a request to an ensemble once for the ensemble, and again for each step.
    steps: Counter[str] = Counter()
    for name, config in configs.items():
        for step in config.get("ensemble_scheduling", {}).get("step", ()):
            steps[step["model_name"]] += counts[name]
    return (counts - steps).total()


def _successes(metrics: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(metrics):
        if family.name == "nv_inference_request_success":
            for sample in family.samples:
                counts[sample.labels.get("model", "")] += int(sample.value)
    return +counts
