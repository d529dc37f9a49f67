"""`tritonup monitor`: write Prometheus's and Grafana's files for a stack."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tritonup import monitoring
from tritonup.errors import TritonupError
from tritonup.kubernetes.monitoring import scrape_job
from tritonup.ops.server import Server
from tritonup_cli.guard.stacks import GuardedStack
from tritonup_cli.ops.deployment import Deployment
from tritonup_cli.stack import Stack, StackOption


def monitor(
    folder: Annotated[Path, typer.Argument(help="Where the files go.")] = Path("monitoring"),
    stack: StackOption = None,
) -> None:
    """Write a Prometheus config with the stack's CA and key, alert rules and a Grafana dashboard.

    Run it again after the address or the key has changed. It keeps the rules and the dashboard.
    """
    deployment = Deployment.of(Stack.find(stack))
    if deployment.target == "sagemaker":
        raise TritonupError(
            "A SageMaker endpoint has no port that Prometheus could scrape. Its figures are in "
            "CloudWatch, under AWS/SageMaker, and `tritonup status` shows them."
        )
    deployment.require("metricsUrl")
    files = GuardedStack(deployment.stack)
    label = f"{deployment.stack.project.name}/{files.name}"
    in_cluster = deployment.target == "kubernetes"
    fates = monitoring.write(
        folder,
        Server.from_outputs(deployment.outputs),
        stack=label,
        job=scrape_job(deployment.outputs, label) if in_cluster else None,
        guarded=deployment.target == "digitalocean" and bool(files.config("guardToken")),
    )
    for name, fate in fates.items():
        secret = "  (secret; only you can read it)" if name == monitoring.KEY_FILE else ""
        typer.echo(f"{fate:<8}{folder / name}{secret}")
    if in_cluster:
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
