"""The Pulumi program: read the stack's settings, check its models, and deploy them.

The slow imports are inside the functions, so that other processes can start before them.
"""

from __future__ import annotations

import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

import pulumi
from pulumi.runtime import config as pulumi_config

from infra.state import ask_ahead, read_state, stack_name, state_question
from infra.warm_up import dynamic_provider_starting
from tritonup.errors import SettingsError
from tritonup.garbage import collect_rarely
from tritonup.state import StackState
from tritonup.targets import TARGETS, Cloud

if TYPE_CHECKING:
    from infra.deployment import Deployment
    from tritonup.settings import Settings


def main() -> None:
    """Run the program in a project's `__main__.py`."""
    collect_rarely()
    with dynamic_provider_starting():
        from infra.deployment import run_errors

        with run_errors():
            settings = stack_settings()
            _read_ahead(settings)
            deployment = deploy(settings)
    for name, value in deployment.outputs.items():
        pulumi.export(name, value)


def deploy(settings: Settings, *, name: str = "triton") -> Deployment:
    """Declare the resources of the target that `settings` names."""
    from tritonup.app.release import release_of
    from tritonup.check.run import describe_left_out, judge_deployment

    outcome = judge_deployment(settings)
    for warning in outcome.of("warning"):
        pulumi.log.warn(str(warning))
    if outcome.left_out:
        pulumi.log.info(describe_left_out(outcome.left_out))
    memory = (*outcome.memory, *(model.figure for model in outcome.on_cpu))
    if memory and pulumi.runtime.is_dry_run():
        pulumi.log.info("\n".join(memory))
    release = release_of(settings)
    target = TARGETS[settings.target]
    if target.cloud and target.lacks and pulumi.runtime.is_dry_run() and _is_new(target.cloud):
        pulumi.log.info("\n  - ".join(["Before you rent, note:", *target.lacks.values()]))
    component = pkgutil.resolve_name(target.component)
    deployment: Deployment = component(name, settings=settings, release=release)
    return deployment


def stack_settings() -> Settings:
    """The settings in the running stack's configuration."""
    from tritonup.settings.parse import own_values, parse_settings

    project = pulumi.get_project()
    _check_stack_file(project, pulumi.get_stack())
    # `pulumi.Config` cannot list keys, and a misspelt one must be noticed.
    own = own_values({**pulumi_config.get_config_env(), **pulumi_config.CONFIG.get()}, project)
    secret_keys = [key for key in own if pulumi_config.is_config_secret(f"{project}:{key}")]
    return parse_settings(own, secret_keys=secret_keys)


def _read_ahead(settings: Settings) -> None:
    """What a target that rents will ask Pulumi. Each answer takes a process of its own."""
    if not TARGETS[settings.target].cloud:
        return
    from tritonup.guard.month_id import claim_questions

    claims = getattr(settings, "monthly_budget_usd", None) and not pulumi.runtime.is_dry_run()
    ask_ahead([state_question(), *(claim_questions(stack_name()) if claims else ())])


def _is_new(cloud: Cloud) -> bool:
    return not any(cloud.recorded(read_state() or StackState()))


def _check_stack_file(project: str, stack: str) -> None:
    """Pulumi hands over only what it understood, so a misplaced limit shows in the file alone."""
    from tritonup.settings.stack_file import NotYamlError, ProjectFiles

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
