"""Fixtures for tests against the stand-in AWS. A conftest.py imports those that it needs."""

import json
import os
import sys
from contextlib import contextmanager

import pytest

from tests.rig import aws
from tests.rig.aws.iam import DEPLOYER, allows
from tests.support.environment import CHECKOUT
from tests.support.project import Project

needs_instances = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0,
    reason="an instance has namespaces of its own, which takes root on Linux",
)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with running_cloud(tmp_path_factory.mktemp("aws")) as running:
        yield running


@contextmanager
def running_cloud(folder, **options):
    """The stand-in, with this process and its children pointed at it."""
    with (
        aws.start(folder, folder / "bin", **options) as running,
        pytest.MonkeyPatch.context() as patch,
    ):
        running.functions.scheduled = False
        for name, value in running.env.items():
            patch.setenv(name, value)
        yield running


def sagemaker_project(cloud, folder, **settings):
    """A project whose `sagemaker` stack is initialised and pointed at the stand-in."""
    project = Project(folder, cloud.env)
    project.env["PATH"] = f"{cloud.workdir / 'bin'}{os.pathsep}{project.env['PATH']}"
    project.init_stack("sagemaker", **cloud.config, **settings)
    return project


def beyond_the_documented_policy(cloud):
    """The deployer's calls that docs/sagemaker-iam.json would not have allowed."""
    policy = json.loads((CHECKOUT / "docs/sagemaker-iam.json").read_text())
    own = {(call.action, call.resource) for call in cloud.calls if call.key == DEPLOYER}
    return sorted(str(call) for call in own if not allows([policy], *call))
