"""A sweep as one HTML file, which loads nothing and runs no script."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template

from tritonup.bench.load import Percentiles
from tritonup.bench.plot import plot
from tritonup.bench.results import Results


def render(results: Results) -> str:
    """The page."""
    facts = {
        "Stack": results.stack,
        "Release": results.release,
        "Started": f"{results.started:%Y-%m-%d %H:%M %Z}",
        "Inputs": results.source,
    }
    rows = (
        f"<tr{' class=best' * (level is results.best)}>"
        f"{_each('td', results.row(level).values())}</tr>"
        for level in results.levels
    )
    page = Template(Path(__file__).with_suffix(".html").read_text(encoding="utf-8"))
    return page.substitute(
        model=escape(results.model),
        facts="".join(f"<dt>{key}</dt><dd>{escape(value)}</dd>" for key, value in facts.items()),
        findings=_each("p", results.findings()),
        plots="\n".join(_plots(results)),
        headings=_each("th", results.row(results.levels[0])),
        rows="\n".join(rows),
        seconds=f"{results.seconds:g}",
    )


def _plots(results: Results) -> list[str]:
    loads = [level.load for level in results.levels]
    rates = [load.rate for load in loads]
    costs = {"server": [results.cost(rate) for rate in rates]}
    if results.break_even:
        costs["API"] = [results.api_usd_per_million] * len(loads)

    def spread(values: list[Percentiles | None]) -> dict[str, list[float | None]]:
        return {p: [getattr(value, p, None) for value in values] for p in ("p50", "p95", "p99")}

    plots: dict[str, Mapping[str, Sequence[float | None]]] = {
        f"Throughput, {results.unit} a second": {results.unit: rates},
        "Latency, ms": spread([load.latency for load in loads]),
        "Time to first token, ms": spread([load.first_token for load in loads]),
        "Mean batch size": {"batch": [level.mean_batch_size for level in results.levels]},
        f"Dollars for a million {results.unit}": costs,
    }
    clients = [load.concurrency for load in loads]
    return [plot(title, clients, series) for title, series in plots.items()]


def _each(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
