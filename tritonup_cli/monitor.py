"""`tritonup monitor`: write Prometheus's and Grafana's files for a stack."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tritonup import monitoring
from tritonup.ops.running import Running
from tritonup.ops.server import ServerAddress
from tritonup.stack import Stack
from tritonup.stack.guarded import GuardedStack
from tritonup.targets import TARGETS, Feature
from tritonup_cli.options import StackOption


def monitor(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")] = Path("monitoring"),
    stack: StackOption = None,
) -> None:
    """Write a Prometheus config with the stack's CA and key, alert rules and a Grafana dashboard.

    Run it again after the address or the key has changed. It keeps the rules and the dashboard.
    """
    running = Running.of(Stack.find(stack))
    running.require_feature(Feature.MONITOR)
    running.require("metricsUrl")
    files = GuardedStack(running.stack)
    label = f"{running.stack.project.name}/{files.name}"
    job, server = running.scrape_job(label), ServerAddress.from_outputs(running.outputs)
    guarded = bool(TARGETS[running.target].cloud and files.config("guardToken"))
    fates = monitoring.write(folder, server, stack=label, job=job, guarded=guarded)
    for name, fate in fates.items():
        secret = "  (secret; only you can read it)" if name == monitoring.KEY_FILE else ""
        typer.echo(f"{fate:<8}{folder / name}{secret}")
    if job:
        typer.echo(
            "\nAdd the job in prometheus.yml, and alerts.yml, to the cluster's own Prometheus.\n"
            "Then import dashboard.json in Grafana."
        )
        return
    config = shlex.quote(str(folder / "prometheus.yml"))
    typer.echo(
        f"\nRun: prometheus --config.file={config} --web.listen-address=127.0.0.1:9090\n"
        "Then import dashboard.json in Grafana."
    )
