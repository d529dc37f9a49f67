"""For each target, a stack that is ready for its first `up`, with the stand-ins that it needs."""

import json
import os
from contextlib import contextmanager
from fnmatch import fnmatch
from unittest.mock import patch

import psutil

from provisioning import layout
from tests.compat.old_stack import OldStack, write_old_project
from tests.rig import aws, projects
from tests.rig.aws.fixtures import sagemaker_project
from tests.rig.rig import Rig
from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.support.triton import free_ports
from tritonup.targets.local import process

_MODELS = {"models": ["scale"]}
_ON_A_HOST = """
    docker images --format '{{.Repository}}:{{.Tag}}'; docker ps -aq; docker volume ls -q
    iptables -S DOCKER-USER; iptables -S OUTPUT; cat /etc/passwd /etc/group
    find /etc/systemd/system; ls /var/lib
"""


@contextmanager
def local(code, workdir):
    project = Project(write_old_project(code, workdir))
    project.init_stack("local", port=free_ports(), **_MODELS)
    project.set_secret("local", "env.HF_TOKEN", "hf_only_for_this_test")
    state = workdir / "state"

    def processes():
        found = psutil.process_iter(["cwd", "name"])
        return [one for one in found if (one.info["cwd"] or "").startswith(str(state))]

    def running():
        [pid] = [one.pid for one in processes() if one.info["name"] == "tritonserver"]
        return {"triton": pid}

    def servers():
        return list(state.glob("tritonup/local/*"))

    try:
        yield OldStack(project, "local", running, lambda: processes() + servers())
    finally:
        for server in servers():
            process.stop(server.name, grace=0)


@contextmanager
def digitalocean(code, workdir):
    with Rig() as rig:
        api = rig.digitalocean
        api.flavour = "preinstalled"
        project = projects.new_project(write_old_project(code, workdir), api)
        _add_stack(project, "do-gpu", projects.droplet_settings(api))

        def running():
            [droplet_id] = api.droplets
            return {"droplet": droplet_id} | _running_on(api.host(droplet_id))

        yield OldStack(project, "do-gpu", running, lambda: api.leftovers(tags=True))


@contextmanager
def ssh(code, workdir):
    with Rig() as rig:
        host = rig.host(flavour="preinstalled", user="ubuntu")
        host.run("systemctl start docker")
        project = projects.new_project(write_old_project(code, workdir), rig.digitalocean)
        _add_stack(project, "ssh", projects.ssh_settings(host))

        def contents():
            return set(host.run(_ON_A_HOST).stdout.splitlines())

        before = contents()
        yield OldStack(project, "ssh", lambda: _running_on(host), lambda: [*contents() - before])


@contextmanager
def sagemaker(code, workdir):
    with (
        aws.start(workdir / "aws", workdir / "aws/bin") as cloud,
        patch.dict(os.environ, cloud.env),
    ):
        # Users have attached the policy that the release documented.
        granted = _documented_actions(code)
        for action in _documented_actions(CHECKOUT):
            if not any(fnmatch(action, pattern) for pattern in granted):
                cloud.denied.add(action)
        project = sagemaker_project(cloud, write_old_project(code, workdir), **_MODELS)

        def running():
            [endpoint] = cloud.sagemaker.endpoints.values()
            return {"triton": endpoint.fleet}

        yield OldStack(project, "sagemaker", running, cloud.leftovers)


@contextmanager
def kubernetes(code, workdir):
    with Rig() as rig:
        rig.cluster.start()
        project = projects.new_project(write_old_project(code, workdir), rig.digitalocean)
        small = {"replicas": 1, "cpu": "0.05", "memory": "1.5Gi", "sharedMemory": "0.5Gi"}
        _add_stack(project, "kubernetes", projects.join_cluster(project, rig.cluster) | small)

        def running():
            [service] = rig.cluster.get("services")
            pods = {
                (pod["metadata"]["uid"], status["restartCount"])
                for pod in rig.cluster.get("pods")
                for status in pod["status"].get("containerStatuses", ())
                if "deletionTimestamp" not in pod["metadata"]
            }
            return {"triton": pods, "service": service["spec"]["clusterIP"]}

        yield OldStack(project, "kubernetes", running, rig.cluster.leftovers)


TARGETS = {make.__name__: make for make in (local, digitalocean, ssh, sagemaker, kubernetes)}


def _add_stack(project, name, settings):
    projects.add_stack(project, name, settings | _MODELS)
    project.set_secret(name, "env.HF_TOKEN", "hf_only_for_this_test")


def _running_on(host):
    scripts = {
        "triton": f"docker inspect --format '{{{{.State.StartedAt}}}}' {layout.CONTAINER}",
        "gateway": f"systemctl show --property InvocationID {layout.GATEWAY_UNIT}",
        "docker": "systemctl show --property InvocationID docker.service",
    }
    return {name: host.run(script).stdout for name, script in scripts.items()}


def _documented_actions(code):
    statements = json.loads((code / "docs/sagemaker-iam.json").read_text())["Statement"]
    listed = [one["Action"] for one in statements]
    return {action for one in listed for action in ([one] if isinstance(one, str) else one)}
