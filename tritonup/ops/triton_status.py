"""Fill in a report from Triton's own ports, direct or behind the gateway."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from urllib.parse import quote, urljoin

from tritonup.backends import PORTABLE
from tritonup.client.protocol import error_text
from tritonup.errors import UnreachableError
from tritonup.ops import certificate, heartbeat
from tritonup.ops.figures import Reading
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus, Spend
from tritonup.ops.server import Reader

_DIED = "has died"  # In the gateway's answer for a model that has lost a process.


def read_counters(reader: Reader) -> Reading | None:
    """`None` while Triton is down."""
    answer = reader.get(reader.server.metrics_url)
    return Reading.parse(answer.text, time.monotonic()) if answer.ok else None


def observe(reader: Reader, report: DeploymentStatus, before: Reading | None) -> Reading | None:
    """Set the health and the figures of the report's models. Returns the next call's `before`."""
    live = reader.liveness()
    if reader.server.ca_cert:
        answer = reader.get(urljoin(reader.server.metrics_url, certificate.URL_PATH))
        report.certificate = certificate.CertificateStatus.parse(answer.text, time.time())
    if not live.ok:
        refused = live.status_code in (401, 403)
        report.health = Health.UNREACHABLE if refused else Health.DOWN
        advice = "`pulumi up` restores your access." if refused else "See `tritonup logs`."
        said = error_text(live.content).strip() or "Triton is starting, or stopping."
        report.notes.append(f"The server answers {live.status_code}: {said} {advice}")
        return None
    now = read_counters(reader)
    if now:
        report.models = [with_traffic(model, now, before) for model in report.models]
        report.gpus = list(now.gpus)
        report.window_seconds = round(now.time - before.time, 2) if before else None
    else:
        report.notes.append(f"There are no figures: {reader.server.metrics_url} gives an error.")
    answers = {model.name: reader.get(f"{_url(reader, model)}/ready") for model in report.models}
    report.models = [_described(reader, model, answers[model.name].ok) for model in report.models]
    dead = [name for name, one in answers.items() if _DIED in one.text]
    unready = [model.name for model in report.models if not model.ready]
    report.health = Health.DEGRADED if unready else Health.READY
    if set(unready) - set(dead):
        report.notes.append("`tritonup logs` says why a model is not ready; `pulumi up` loads it.")
    note_dead(report, dead, "The host restarts Triton by itself, and `pulumi up` does so at once.")
    if reader.server.openai_url:
        _observe_front(reader, report)
    return now


def _observe_front(reader: Reader, report: DeploymentStatus) -> None:
    """Listing the models is no use of the server."""
    with suppress(UnreachableError, ValueError, LookupError, TypeError):
        listed = reader.get(f"{reader.server.openai_url}/models").json()["data"]
        report.openai_models = [str(entry["id"]) for entry in listed]
    if report.openai_models is None:
        report.health = Health.DEGRADED
        report.notes.append(
            "The OpenAI front is not ready. `tritonup logs --source openai` may say why, and "
            "`pulumi up` starts it."
        )


def note_dead(report: DeploymentStatus, names: Collection[str], advice: str) -> None:
    """Have the report say that these models have lost a process, if there are any."""
    if names:
        report.health = Health.DEGRADED
        report.models = [replace(m, ready=False) if m.name in names else m for m in report.models]
        report.notes.append(
            f"A process behind {', '.join(names)} has died, from a crash or for lack of memory. "
            f"See `tritonup logs`. {advice}"
        )


def with_traffic(model: ModelStatus, now: Reading, before: Reading | None) -> ModelStatus:
    traffic, engine = now.traffic(model.name, before), model.engine or ""
    if engine == PORTABLE["vllm"].engine or "vllm" in engine.lower():
        # Triton times only the handing of a request to the engine, which queues and batches it.
        unseen = ("waiting", "mean_batch_size", "queue_ms", "compute_ms", "means_over")
        traffic = replace(traffic, **dict.fromkeys(unseen))
    return replace(model, traffic=traffic)


def guard_spend(reader: Reader, report: DeploymentStatus, clock_offset: float = 0) -> Spend | None:
    """What a droplet's own guard says, which needs no token and knows the idleness."""
    answer, now = reader.get(heartbeat.url(reader)), time.time() + clock_offset
    beat = heartbeat.Heartbeat.parse(answer.text) if answer.ok else None
    if beat and (silence := beat.silence(now)):
        report.notes.append(silence)
        return None
    return beat.spend(now) if beat else None


def _url(reader: Reader, model: ModelStatus) -> str:
    return f"{reader.server.http_url}/v2/models/{quote(model.name, safe='')}"


def _described(reader: Reader, model: ModelStatus, ready: bool) -> ModelStatus:
    if not ready:
        return replace(model, ready=False)
    try:
        versions = tuple(map(str, reader.get(_url(reader, model)).json()["versions"]))
    except (ValueError, LookupError, TypeError):
        return replace(model, ready=False)
    return replace(model, ready=True, versions=versions)
