"""A served Triton as `tritonup status` and the shipped alert rule see it."""

from contextlib import contextmanager

import yaml

from tests.rig import prometheus
from tests.support.triton import wait_for
from tritonup import monitoring
from tritonup.ops import triton_status
from tritonup.ops.report import DeploymentStatus, Health, ModelStatus
from tritonup.ops.server import ServerAddress, reading


def _server(served):
    return ServerAddress(served.http_url, served.grpc_url, served.metrics_url)


@contextmanager
def status(served, *models):
    """Yields a dict, which afterwards has each model's traffic while the block ran."""
    report = DeploymentStatus(
        "s", "local", Health.DOWN, models=[ModelStatus(name, None) for name in models]
    )
    traffic = {}
    with reading(_server(served)) as reader:
        before = triton_status.read_counters(reader)
        yield traffic
        triton_status.observe(reader, report, before)
    traffic |= {model.name: model.traffic for model in report.models}


def failures(served, model):
    with status(served, model) as traffic:
        pass
    return traffic[model].failures


@contextmanager
def error_alert(served, folder):
    """Yields a function that gives the failing share of each model for which the rule holds."""
    monitoring.write(folder, _server(served), stack="p/s", guarded=False)
    rules = yaml.safe_load((folder / "alerts.yml").read_text())["groups"][0]["rules"]
    (query,) = (rule["expr"] for rule in rules if rule["alert"] == "TritonErrors")
    with prometheus.running(folder / "prometheus.yml", folder) as server:
        wait_for(lambda: server.query("nv_inference_request_success"))
        yield lambda: {labels["model"]: share for labels, share in server.query(query)}
