"""A report as `status` shows it. Names come from the server, so all of it is plain text."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tritonup.guard import words
from tritonup.guard.health import NOT_WORKING
from tritonup.ops.figures import Gpu, Traffic
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus, Pod, Spend
from tritonup.ops.scrub import printable

_COLOURS = {
    **dict.fromkeys((Health.READY, Health.ASLEEP, Health.WAKING), "green"),
    Health.DEGRADED: "yellow",
}
# In two lines, so that long names fit 80 columns.
_FIGURES = ("Calls\n/s", "Failed\n/s", "Batch\nsize", "Queue\nms", "Compute\nms")
_UNKNOWN = "-"


def render(report: DeploymentStatus) -> RenderableType:
    colour = _COLOURS.get(report.health, "red")
    title = Text.assemble(
        printable(f"{report.stack} ({report.target or 'no target'}): "),
        (report.health.value, f"bold {colour}"),
    )
    parts: list[RenderableType] = [title]
    lines = []
    if report.address:
        parts.append(_plain(f"Release {report.release or _UNKNOWN} at {report.address}"))
    if report.models and report.health != Health.GONE:
        parts += ["", _table(report), ""]
    if any(model.traffic.means_over == "lifetime" for model in report.models):
        lines.append("* The mean since the model loaded, because it had no requests just now.")
    if report.openai_base_url and report.openai_models is not None:
        names = ", ".join(report.openai_models) or "no model fits its routes"
        lines.append(f"OpenAI's API at {report.openai_base_url}: {names}.")
    if report.door:
        lines += str(report.door).splitlines()
    if report.certificate:
        lines.append(str(report.certificate))
    if report.window_seconds is not None:
        lines += [*map(_gpu, report.gpus)] or ["GPU: the server reports none."]
    lines += [_pod(pod, report.release) for pod in report.pods]
    if report.spend:
        lines += _spend(report.spend, report.guard)
    notes = (line for note in report.notes for line in note.splitlines())
    return Group(*parts, *map(_plain, (*lines, *notes)))


def _table(report: DeploymentStatus) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("Model", no_wrap=True)
    for name in ("Versions", "Engine"):
        table.add_column(name, overflow="fold")
    for name in _FIGURES:
        table.add_column(name, justify="right", overflow="fold")
    for model in report.models:
        cells = (model.name, _versions(model), model.engine or _UNKNOWN, *_figures(model.traffic))
        table.add_row(*map(_plain, cells), style="red" if model.ready is False else None)
    if report.endpoint:
        table.add_row("(endpoint)", "", "", *_figures(report.endpoint))
    return table


def _versions(model: ModelStatus) -> str:
    return "not ready" if model.ready is False else ", ".join(model.versions) or _UNKNOWN


def _figures(traffic: Traffic) -> list[str]:
    mark = "*" if traffic.means_over == "lifetime" else ""
    rates = (traffic.requests_per_second, traffic.failures_per_second)
    means = (traffic.mean_batch_size, traffic.queue_ms, traffic.compute_ms)
    return [*(_number(rate, "") for rate in rates), *(_number(mean, mark) for mean in means)]


def _number(value: float | None, mark: str) -> str:
    if value is None:
        return _UNKNOWN
    return f"{value:,.{0 if value >= 100 or not value else 1 if value >= 1 else 2}f}{mark}"


def _gpu(gpu: Gpu) -> str:
    busy, full = (
        _UNKNOWN if share is None else f"{share:.0%}"
        for share in (gpu.utilization, gpu.memory_utilization)
    )
    memory = f"{gpu.memory_total_bytes / 2**30:.0f} GiB" if gpu.memory_total_bytes else "its memory"
    return f"GPU ({gpu.name}): {busy} busy, {full} of {memory} in use."


def _pod(pod: Pod, release: str | None) -> str:
    facts = [f"on {pod.node}"] if pod.node else []
    facts += [f"release {pod.release}"] if pod.release != release else []
    facts += [f"restarts: {pod.restarts}"] if pod.restarts else []
    return f"Pod {pod.name} {pod.state}" + (f" ({', '.join(facts)})." if facts else ".")


def _spend(spend: Spend, guard: str | None) -> list[str]:
    budget = "" if spend.budget_usd is None else f" of {words.usd(spend.budget_usd)}"
    left = "no teardown is scheduled"
    if guard == NOT_WORKING:
        left = "unknown, since the guard is not working"
    elif spend.seconds_left is not None:
        left = f"{words.span(spend.seconds_left)}, because of {words.cause(spend.cause)}"
    return [
        f"Spent: {words.usd(spend.spent_usd)}{budget}, at {words.rate(spend.hourly_usd)}.",
        f"Time left: {left}.",
    ]


def _plain(text: str) -> Text:
    return Text(printable(text))
