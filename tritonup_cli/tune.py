"""`tritonup tune`: search a model's batching settings on its live server."""

import json
import os
from functools import partial
from typing import Annotated, Any

import typer

from tritonup.bench.load import measure
from tritonup.bench.sweep import MOST_CLIENTS
from tritonup.bench.transports import transport_for
from tritonup.ops.running import Running
from tritonup.repository.config import CONFIG
from tritonup.stack import Stack
from tritonup.targets import TARGETS, Feature
from tritonup.tune import TuneError
from tritonup.tune.capacity import Goal
from tritonup.tune.edit import Edit
from tritonup.tune.knobs import Knobs, Space
from tritonup.tune.live import borrowed
from tritonup.tune.tuner import Trial, Tuner, TuningResult, describe, subject_config
from tritonup_cli import measuring
from tritonup_cli.inference.columns import ColumnOption
from tritonup_cli.measuring import InputOption, ModelArgument, ValueArgument, listed, parsed, say
from tritonup_cli.options import JsonOption, StackOption


def tune(
    model: ModelArgument,
    p95: Annotated[
        str, typer.Option(metavar="TIME", help="The limit on p95 latency, such as 100ms.")
    ],
    value: ValueArgument = None,
    stack: StackOption = None,
    file: InputOption = None,
    write: Annotated[
        bool, typer.Option("--write", help="Save the change in config.pbtxt.")
    ] = False,
    member: Annotated[
        str, typer.Option(help="The ensemble's member to tune; by default the slowest.")
    ] = "",
    batch_sizes: Annotated[
        str | None, typer.Option(metavar="N,N…", help="By default 1, 2, 4… up to max_batch_size.")
    ] = None,
    delays: Annotated[
        str | None,
        typer.Option(metavar="TIME,TIME…", help="Queue delays; by default 0,1ms,5ms,20ms."),
    ] = None,
    instances: Annotated[str | None, typer.Option(metavar="N,N…", help="By default 1,2,4.")] = None,
    max_concurrency: Annotated[
        int, typer.Option(min=1, max=MOST_CLIENTS, help="The most clients that you expect.")
    ] = 256,
    duration: Annotated[str, typer.Option(metavar="TIME", help="How long each trial runs.")] = "3s",
    as_json: JsonOption = False,
    column: ColumnOption = None,
) -> None:
    """Find the batch size, queue delay and instance count that serve most within a p95.

    The server keeps answering, more slowly, and gets its own config back afterwards. Exits with 1
    if no settings meet the limit.
    """
    goal = Goal(parsed("--p95", p95, measuring.limit_ms), max_concurrency)
    seconds = parsed("--duration", duration, measuring.duration)
    ranges = {
        "batch_sizes": listed("--batch-sizes", batch_sizes, measuring.counting_to(65_536)),
        "delays_us": listed("--delays", delays, measuring.microseconds),
        "instances": listed("--instances", instances, measuring.counting_to(64)),
    }
    found = Stack.find(stack)
    TARGETS[found.settings().target].require(Feature.TUNE)
    if found.settings().app:
        raise TuneError(
            "An app's script sets its batching, so `tritonup tune` cannot change it. Change "
            "`ModelConfig(...)` in the script, and compare with `tritonup bench`."
        )
    outputs, workload = measuring.find_workload(found, model, value, file, columns=column or ())
    config = subject_config(outputs, workload, member)
    space = Space.around(config, goal.p95_ms, **ranges)
    path = measuring.model_folder(found, config.name) / CONFIG
    if not path.parent.is_dir():
        raise TuneError(f"{path.parent} is gone. Run tune in the project that was deployed.")
    Edit.of(path, config, Knobs.of(config))  # A file that cannot be read is better found now.
    say(f"Tuning {config.name}. Inputs: {workload.source}")
    load = partial(measure, transport_for(outputs, workload), seconds=seconds)
    with (
        Running(found, found.settings().target, outputs).control() as (control, files),
        borrowed(config.name, control, files, say) as serve,
    ):
        outcome = Tuner(config, goal, serve=serve, measure=load, report=say).run(space)

    if not as_json:
        typer.echo(_verdict(outcome, goal))
    edit = outcome.after and Edit.of(path, config, outcome.after.knobs)
    diff = edit.diff(os.path.relpath(path)) if edit else ""
    if as_json:
        facts = {"model": config.name, "p95LimitMs": goal.p95_ms, "diff": diff}
        typer.echo(json.dumps(facts | _as_json(outcome), indent=2))
    elif diff:
        typer.echo(f"\n{diff}\n".encode(errors="surrogateescape").decode(errors="replace"))
    if edit and diff and write:
        edit.write()
        say(f"Wrote {os.path.relpath(path)}. `pulumi up` deploys it.")
    elif diff:
        say("Nothing was written. Make that change, or add --write; then run `pulumi up`.")
    elif edit:
        say("config.pbtxt has these settings already. `pulumi up` deploys them.")
    final = (outcome.after or outcome.before).load
    raise typer.Exit(0 if final and goal.met_by(final) else 1)


def _verdict(outcome: TuningResult, goal: Goal) -> str:
    shown = {"Now": outcome.before, "Best": outcome.after}
    lines = [
        f"{label + ':':5} {trial.knobs}: {describe(trial.load, goal)}"
        for label, trial in shown.items()
        if trial and trial.load
    ]
    if gain := _gain(outcome):
        lines.append(f"Gain: {gain:.2f} times the requests, within a p95 of {goal.p95_ms:g} ms.")
    elif outcome.before.load and goal.met_by(outcome.before.load):
        lines.append("Nothing that was tried is clearly better. Keep the config as it is.")
    else:
        lines.append(
            f"Nothing that was tried meets a p95 of {goal.p95_ms:g} ms, even for one client. "
            "Raise --p95, or use a faster machine or model."
        )
    return "\n".join(lines)


def _gain(outcome: TuningResult) -> float | None:
    old, new = outcome.before.load, outcome.after and outcome.after.load
    return new.rate / old.rate if old and new else None


def _as_json(outcome: TuningResult) -> dict[str, Any]:
    def one(trial: Trial) -> dict[str, Any]:
        load = trial.load
        return {
            "batchSize": trial.knobs.batch_size,
            "queueDelayUs": trial.knobs.delay_us,
            "instances": trial.knobs.instances,
            "concurrency": load and load.concurrency,
            "requestsPerSecond": load and load.requests_per_second,
            "p95Ms": load and load.latency.p95,
            "error": trial.error or None,
        }

    return {
        "before": one(outcome.before),
        "after": outcome.after and one(outcome.after),
        "gain": _gain(outcome),
        "trials": [one(trial) for trial in outcome.trials],
    }
