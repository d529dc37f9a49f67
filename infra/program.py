"""The Pulumi program: read the stack's settings, check its models, and deploy them."""

import pkgutil
from pathlib import Path

import pulumi
from pulumi.runtime import config as pulumi_config

from infra.deployment import Deployment, run_errors
from infra.state import read_state
from tritonup.app.release import release_of
from tritonup.check.run import describe_left_out, judge_deployment
from tritonup.errors import SettingsError
from tritonup.garbage import collect_rarely
from tritonup.settings import Settings, parse_settings
from tritonup.settings.parse import own_values
from tritonup.settings.stack_file import NotYamlError, ProjectFiles
from tritonup.state import StackState
from tritonup.targets import TARGETS, Cloud


def main() -> None:
    """Run the program in a project's `__main__.py`."""
    collect_rarely()
    with run_errors():
        deployment = deploy(stack_settings())
    for name, value in deployment.outputs.items():
        pulumi.export(name, value)


def deploy(settings: Settings, *, name: str = "triton") -> Deployment:
    """Declare the resources of the target that `settings` names."""
    outcome = judge_deployment(settings)
    for warning in outcome.of("warning"):
        pulumi.log.warn(str(warning))
    if outcome.left_out:
        pulumi.log.info(describe_left_out(outcome.left_out))
    if outcome.memory and pulumi.runtime.is_dry_run():
        pulumi.log.info("\n".join(outcome.memory))
    release = release_of(settings)
    target = TARGETS[settings.target]
    if target.cloud and target.lacks and pulumi.runtime.is_dry_run() and _is_new(target.cloud):
        pulumi.log.info("\n  - ".join(["Before you rent, note:", *target.lacks.values()]))
    component = pkgutil.resolve_name(target.component)
    deployment: Deployment = component(name, settings=settings, release=release)
    return deployment


def stack_settings() -> Settings:
    """The settings in the running stack's configuration."""
    project = pulumi.get_project()
    _check_stack_file(project, pulumi.get_stack())
    # `pulumi.Config` cannot list keys, and a misspelt one must be noticed.
    own = own_values({**pulumi_config.get_config_env(), **pulumi_config.CONFIG.get()}, project)
    secret_keys = [key for key in own if pulumi_config.is_config_secret(f"{project}:{key}")]
    return parse_settings(own, secret_keys=secret_keys)


def _is_new(cloud: Cloud) -> bool:
    return not any(cloud.recorded(read_state() or StackState()))


def _check_stack_file(project: str, stack: str) -> None:
    """Pulumi hands over only what it understood, so a misplaced limit shows in the file alone."""
    try:
        files = ProjectFiles.find(Path.cwd())
    except SettingsError:
        return  # A program that the Automation API runs inline has no files.
    if files.name == project and files.stack_file(stack).is_file():
        try:
            files.require_all_read(stack)
        except NotYamlError as error:
            # Pulumi's parser has taken it, and allows a little more, such as a tab after a colon.
            pulumi.log.warn(f"The stack's file was not searched for misplaced limits. {error}")
