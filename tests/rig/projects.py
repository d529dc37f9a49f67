"""Scratch projects whose stacks point at the stand-ins."""

import os
from pathlib import Path

import yaml

from tests.rig import hub, plugin
from tests.rig.digitalocean.api import DigitalOcean
from tests.support.project import Project

EXAMPLES = ["linear_regression_model", "sentiment", "smollm"]
SECRET_SETTINGS = ("guardToken", "wakeToken", "storageSecret", "env.HF_TOKEN")


def new_project(workdir: Path, api: DigitalOcean, env=None) -> Project:
    """A project with no stack yet, whose Pulumi finds the stand-in plugins in `workdir/bin`."""
    # With a cache of its own, so that nothing from the stand-in Hub gets into the user's.
    stand_in_hub = {"HF_ENDPOINT": hub.shared_endpoint(), "HF_HUB_CACHE": str(workdir / "hub")}
    project = Project(workdir, env=stand_in_hub | api.env | (env or {}))
    plugin.install(workdir / "bin", "digitalocean", "tests.rig.digitalocean.provider")
    project.env["PATH"] = f"{workdir / 'bin'}{os.pathsep}{project.env['PATH']}"
    return project


def add_stack(project: Project, stack: str, settings: dict) -> None:
    """Initialise and select a stack. Without `env.HF_TOKEN`, `smollm` takes Llama's place."""
    file = project.files.stack_file(stack)
    shipped = yaml.safe_load(file.read_text())["config"] if file.exists() else {}
    models = shipped.get(f"{project.name}:models", EXAMPLES)
    if not settings.get("env.HF_TOKEN"):
        models = list(dict.fromkeys("smollm" if name == "llama-3.2" else name for name in models))
        if settings.get("openai") and f"{project.name}:modelAliases" in shipped:
            settings = {"modelAliases": {"gpt-4o-mini": "smollm"}} | settings
    settings = {"models": models} | settings
    secrets = {key: settings.pop(key) for key in SECRET_SETTINGS if settings.get(key)}
    project.init_stack(stack, **settings)
    for key, value in secrets.items():
        project.set_secret(stack, key, value)


def join_cluster(project: Project, cluster) -> dict:
    """Give the project a kubeconfig and the plugin. Returns the settings for a stack."""
    plugin.install(project.workdir / "bin", "kubernetes", "tests.rig.kubernetes.provider")
    project.env["KUBECONFIG"] = str(cluster.kubeconfig)
    return cluster.settings


def droplet_settings(api: DigitalOcean) -> dict:
    return {"target": "digitalocean", "guardToken": api.guard_token}


def ssh_settings(host) -> dict:
    return {
        "target": "ssh",
        "host": host.address,
        "sshPort": host.port,
        "sshUser": host.user,
        "sshKeyFile": str(host.key_file),
        "knownHostsFile": str(host.known_hosts_file),
        "gpu": host.path("/dev/nvidiactl").exists(),
    }


def scratch_project(workdir: Path, *, api: DigitalOcean, config=None) -> Project:
    """A project whose `do-gpu` stack talks to `api`. It needs no root."""
    project = new_project(workdir, api)
    add_stack(project, "do-gpu", droplet_settings(api) | (config or {}))
    return project
