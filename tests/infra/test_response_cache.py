"""The response cache and a waiver, through the Pulumi CLI, on each kind of remote target."""

import json

import pytest

from tests.rig.aws.fixtures import cloud, needs_instances, sagemaker_project  # noqa: F401
from tests.support.triton import write_scale_model
from tests.tritonup.check.support.build import write
from tests.tritonup.check.support.cases import CACHE
from tests.tritonup.check.support.picky import JSON_TEXT
from tritonup import conda

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

MODELS = {"models": ["scale", "json_text"], "skipProof": "json_text"}
COUNTS = """\
import numpy as np
import triton_python_backend_utils as pb

class TritonPythonModel:
    runs = %d

    def execute(self, requests):
        self.runs += 1
        return [pb.InferenceResponse([pb.Tensor("y", np.float32([self.runs]))])]
"""


def write_models(project, first):
    """`scale` answers how often it has run, so an answer from the cache is one that repeats."""
    write_scale_model(project.models, config=CACHE)
    write(project.models, JSON_TEXT | {"scale/1/model.py": COUNTS % first})


def up_and_ask(project, stack):
    said = project.up(stack).output
    assert "`skipProof` waives the test request of `json_text`" in said
    asked = (project.tritonup("infer", "scale", "[5]", "--json", "-s", stack) for _ in range(3))
    [answer] = {json.dumps(json.loads(result.stdout)) for result in asked}
    return said, answer


def test_on_a_host_a_changed_model_gets_an_empty_cache(rig):
    project = rig.project("ssh", host=rig.host(flavour="preinstalled"), config=MODELS)
    write_models(project, 100)
    assert "102" in up_and_ask(project, "ssh")[1]
    write_models(project, 200)
    said, answer = up_and_ask(project, "ssh")
    assert ("its response cache" in said, "202" in answer) == (True, True)
    project.configure("ssh", skipProof=[])
    assert "`json_text` did not answer" in project.up("ssh", check=False).output


def test_on_kubernetes(rig):
    if not conda.client():
        pytest.skip("the cluster comes from conda-forge: install micromamba")
    rig.cluster.start()
    project = rig.project("kubernetes", config=MODELS | {"replicas": 1})
    write_models(project, 100)
    try:
        assert "102" in up_and_ask(project, "kubernetes")[1]
    finally:
        project.destroy("kubernetes")


@needs_instances
def test_on_sagemaker(cloud, tmp_path):  # noqa: F811
    project = sagemaker_project(cloud, tmp_path)
    project.configure("sagemaker", **MODELS)
    write_models(project, 100)
    try:
        assert "102" in up_and_ask(project, "sagemaker")[1]
    finally:
        project.destroy("sagemaker")
