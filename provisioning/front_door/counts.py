"""Carry the OpenAI front's counts from the GPU, which comes and goes, to the door's own sums."""

from collections import Counter
from collections.abc import Mapping
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families

_LABELS = {
    "tritonup_openai_requests_total": ("key", "model", "route", "status"),
    "tritonup_openai_tokens_total": ("key", "model", "kind"),
}


def read(metrics: str) -> dict[str, int]:
    """The sums in a gateway's `/metrics/usage`, by their labels with tabs between."""
    return {
        "\t".join(one.labels[label] for label in _LABELS[one.name]): int(one.value)
        for family in text_string_to_metric_families(metrics)
        for one in family.samples
        if one.name in _LABELS
    }


def log_lines(before: Mapping[str, int], now: Mapping[str, int]) -> str:
    """What the front would have logged between two readings, as far as the sums can tell."""
    added, lines = Counter(now) - Counter(before), []
    for series, count in list(added.items()):
        if len(labels := series.split("\t")) == 4:
            key, model, route, status = labels
            start = f"{key}\t{route}\t{status}\t{quote(model, safe='')}"
            tokens = [added.pop(f"{key}\t{model}\t{kind}", 0) for kind in ("prompt", "completion")]
            lines.append(f"{start}\t{tokens[0]}\t{tokens[1]}\n" + f"{start}\t0\t0\n" * (count - 1))
    return "".join(lines)
