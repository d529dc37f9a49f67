"""From `tritonup add` to right vectors with one `pulumi up`, in a new project on each target.

minilm_vectors.json is sentence-transformers' own answer. To make it again, for each of its texts:

    SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(text).round(5)
"""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.rig import hub
from tests.rig.aws.fixtures import cloud, needs_instances, sagemaker_project  # noqa: F401
from tests.rig.certificates import HUB
from tests.support.project import Project
from tests.support.triton import free_ports
from tritonup.client import connect

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

SOURCE, NAME = "sentence-transformers/all-MiniLM-L6-v2", "embed"
EXPECTED = json.loads(Path(__file__).with_name("minilm_vectors.json").read_text("utf-8"))
TOLERANCE = 0.005  # Of each number, allowing for bfloat16. The vectors have length 1.


def assert_right_vectors(project, stack):
    for text, vector in EXPECTED.items():
        answer = project.tritonup("infer", NAME, text, "--json", "--stack", stack).stdout
        found = np.ravel(json.loads(answer)["embedding"])
        np.testing.assert_allclose(found, vector, rtol=0, atol=TOLERANCE)
    assert project.outputs(stack)["engines"][NAME] == "tritonup's engine"
    assert not list(project.workdir.glob("hub/**/*.safetensors"))  # Not through this computer.


@pytest.mark.parametrize("beside", ["linear_regression_model", "smollm"])
def test_on_a_droplet(rig, beside):
    """Beside `smollm` the image is the one with vLLM, which has its own torch and transformers."""
    project = rig.project("do-gpu", config={"models": [beside]})
    project.tritonup("add", SOURCE, "--name", NAME)
    rig.services.requests.clear()

    output = project.up("do-gpu").output

    assert_right_vectors(project, "do-gpu")
    assert output.index(SOURCE, output.index("Downloading")) < output.index("Starting Triton")
    revision = json.loads((project.models / NAME / "1/model.json").read_text())["revision"]
    assert (HUB, f"/{SOURCE}/resolve/{revision}/model.safetensors") in rig.services.requests
    wheels = {path.split("-")[0] for _, path in rig.services.requests if path.endswith(".whl")}
    if beside == "smollm":
        assert not wheels & {"/files/torch", "/files/transformers", "/files/numpy"}
        with connect(project.outputs("do-gpu")) as client:
            greedy = {"max_tokens": 8, "temperature": 0}
            assert "Paris" in "".join(
                client.generate(beside, "The capital of France is", parameters=greedy)
            )
    else:
        assert "Installing torch, once" in output
    project.destroy("do-gpu")
    assert rig.digitalocean.leftovers() == []


def test_on_kubernetes(rig):
    project = rig.project("kubernetes", config={"models": ["word_count"], "replicas": 1})
    project.tritonup("add", SOURCE, "--name", NAME)

    output = project.up("kubernetes").output

    assert_right_vectors(project, "kubernetes")
    assert "run on the CPU" not in output
    project.destroy("kubernetes")


@needs_instances
def test_on_sagemaker(cloud, tmp_path):  # noqa: F811
    project = sagemaker_project(cloud, tmp_path)
    project.env |= {"HF_ENDPOINT": hub.shared_endpoint(), "HF_HUB_CACHE": str(tmp_path / "hub")}
    project.tritonup("add", SOURCE, "--name", NAME)

    project.up("sagemaker")

    assert_right_vectors(project, "sagemaker")
    (endpoint,) = cloud.sagemaker.endpoints.values()
    assert list(endpoint.fleet.instance.folder.glob("tmp/huggingface/hub/*MiniLM*/snapshots/*"))
    project.destroy("sagemaker")
    assert cloud.leftovers() == []


def test_locally_on_the_oldest_transformers_that_is_allowed(tmp_path):
    """NVIDIA's image with vLLM has a transformers 4, where the rig's has a 5."""
    project = Project(tmp_path)
    project.init_stack("local", models=["sentiment"], port=free_ports())
    project.tritonup("add", SOURCE, "--name", NAME)
    with (project.models / NAME / "requirements.txt").open("a") as requirements:
        requirements.write("transformers==4.56.*\n")
    try:
        output = project.up("local").output

        assert_right_vectors(project, "local")
        assert "runs on the CPU" not in output
    finally:
        project.destroy("local")
