"""Archives that the real Triton unpacks and serves, called through the client."""

import json
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import onnx.parser
import pytest

from tests.rig import downloads, hub
from tests.rig.aws.deployer import Deployer
from tests.rig.aws.fixtures import needs_instances
from tests.support.environment import CHECKOUT
from tests.support.triton import write_scale_model
from tritonup.client.errors import RefusedError
from tritonup.client.values import parse_value
from tritonup.errors import DeployError, InferenceError, UnreachableError
from tritonup.progress import silent
from tritonup.targets.sagemaker import gpu_proof

pytestmark = [pytest.mark.integration, needs_instances]
EXAMPLES = CHECKOUT / "model_repository"
AWKWARD = 'it\'s $(a) `secret`\n"é" \\'
X = {"x": np.array([3], dtype=np.float32)}

REPORTER = """
import importlib.util, json, os, subprocess, sys
import numpy as np, six, triton_python_backend_utils as pb

CHILD = "import os, six; print(six.__file__, 'A_TOKEN' in os.environ)"

class TritonPythonModel:
    def execute(self, requests):
        found = {"token": os.environb[b"A_TOKEN"].decode(), "mode": os.environ["MODE"],
                 "tells_causes": hasattr(TritonPythonModel.execute, "__wrapped__"),
                 "six": six.__file__, "numpy": np.__file__,
                 "torch": bool(importlib.util.find_spec("torch")),
                 "child": subprocess.check_output([sys.executable, "-c", CHILD]).decode().split()}
        text = np.array([json.dumps(found)], dtype=object)
        return [pb.InferenceResponse([pb.Tensor("y", text)]) for _ in requests]
"""


def write_ensemble(repository, name, *steps):
    links = ["x", *(f"t{number}" for number in range(1, len(steps))), "y"]
    scheduling = " ".join(
        f'step {{ model_name: "{step}" model_version: -1 input_map {{ key: "x" value: "{given}" }} '
        f'output_map {{ key: "y" value: "{made}" }} }}'
        for step, given, made in zip(steps, links, links[1:], strict=False)
    )
    (repository / name).mkdir()
    (repository / name / "config.pbtxt").write_text(
        f'name: "{name}" platform : "ensemble" input {{ name: "x" data_type: TYPE_FP32 dims: 1 }} '
        f'output {{ name: "y" data_type: TYPE_FP32 dims: 1 }} '
        f"ensemble_scheduling {{ {scheduling} }}"
    )


def write_reporter(repository):
    model = write_scale_model(repository, "reporter")
    config = (model / "config.pbtxt").read_text()
    (model / "config.pbtxt").write_text(
        config.replace('y" data_type: TYPE_FP32', 'y" data_type: TYPE_STRING')
    )
    (model / "1/model.py").write_text(REPORTER)
    (model / "requirements.txt").write_text("six\nnumpy\n")


def write_bare_onnx(repository):
    graph = "negate (float[N, 2] x) => (float[N, 2] y) { y = Neg(x) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    (repository / "negate/1").mkdir(parents=True)
    onnx.save(model, repository / "negate/1/model.onnx")


@pytest.fixture(scope="module")
def several(cloud, tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    write_scale_model(repository, "double", factor=2)
    write_scale_model(repository, "tenfold", factor=10)
    # Named so that one of the inner ensembles comes after the outer one in most orders.
    write_ensemble(repository, "a_inner", "double")
    write_ensemble(repository, "z_inner", "double")
    write_ensemble(repository, "outer", "a_inner", "z_inner", "double")
    write_ensemble(repository, "shares", "double")
    write_reporter(repository)
    write_bare_onnx(repository)
    deployer = Deployer(cloud, repository, env={"A_TOKEN": AWKWARD, "MODE": "fast"})
    cloud.sagemaker.load_seconds = 0.2  # So that each first call is told to come back.
    deployer.up()
    yield deployer
    deployer.endpoint.delete(silent)


@pytest.mark.parametrize("binary", [True, False])
def test_each_model_of_a_multi_model_endpoint_answers_for_itself(several, binary):
    with several.client() as client:
        answers = [
            client.infer(m, X, binary=binary)["y"][0] for m in ("tenfold", "outer", "shares")
        ]

    assert answers == [30, 24, 6]


def test_an_onnx_model_needs_no_config(several):
    client = several.client()

    answer = client.infer("negate", parse_value(client.signature("negate"), "[1, 2, 3, 4]"))

    assert answer["y"].tolist() == [[-1, -2], [-3, -4]]


@pytest.fixture(scope="module")
def newer(cloud, tmp_path_factory):
    """On an image whose Triton never runs `bin/activate`."""
    repository = tmp_path_factory.mktemp("models")
    write_reporter(repository)
    # It has no requirements, and its member reaches the secrets through another model's folder.
    write_ensemble(repository, "outer", "double")
    code = write_scale_model(repository, "double", factor=2) / "1/model.py"
    code.write_text(f"import os; os.environ['A_TOKEN']\n{code.read_text()}")
    deployer = Deployer(cloud, repository, image="25.09", env={"A_TOKEN": AWKWARD, "MODE": "fast"})
    deployer.up()
    yield deployer
    deployer.endpoint.delete(silent)


@pytest.mark.exhaustive
def test_a_member_without_requirements_gets_its_secrets_on_a_newer_image(newer):
    assert newer.client().infer("outer", X)["y"][0] == 6


@pytest.mark.parametrize(
    "deployment", ["several", pytest.param("newer", marks=pytest.mark.exhaustive)]
)
def test_a_model_gets_its_secrets_and_packages_and_keeps_the_images_numpy(request, deployment):
    deployer = request.getfixturevalue(deployment)

    found = json.loads(deployer.client().infer("reporter", X)["y"][0])

    assert (found["token"], found["mode"], found["torch"]) == (AWKWARD, "fast", False)
    assert "/_tritonup/packages/" in found["six"]
    assert found["tells_causes"]
    assert "/_tritonup/" not in found["numpy"]
    assert found["child"] == [found["six"], "True"]  # vLLM starts its engine so.
    fleet = deployer.live.fleet
    log = fleet.instance.log.read_text()
    assert "reporter" in log
    assert "secret`" not in f"{fleet.container} {log}"


def test_tritons_own_reason_for_a_refusal_reaches_the_caller(several):
    with pytest.raises(RefusedError, match=r"^The server answered: .*unexpected shape") as refusal:
        several.client().infer("tenfold", {"x": np.ones(2, dtype=np.float32)})

    assert refusal.value.status == 400


def test_a_caller_without_permission_is_told_apart_from_a_bad_request(cloud, several, monkeypatch):
    monkeypatch.setattr(cloud, "denied", {"sagemaker:InvokeEndpoint"})

    with pytest.raises(RefusedError, match="lists the permissions") as refusal:
        several.client().infer("tenfold", X)

    assert refusal.value.status == 403


def test_the_boto3_example_calls_a_model_with_json_and_with_bytes(several):
    example = CHECKOUT / "examples/sagemaker_boto3.py"
    options = ["--input", "x", "--shape", "1", "--target-model", "tenfold.tar.gz"]

    printed = subprocess.check_output(
        [sys.executable, example, several.name, "3", *options], timeout=120
    )

    assert printed.decode().splitlines() == ["JSON: [30.0]", "binary: [30.0]"]


@pytest.mark.parametrize("image", ["25.04", "25.09"])
@pytest.mark.exhaustive
def test_a_bundle_for_another_python_fails_the_create_with_the_setting_to_change(
    cloud, tmp_path, image
):
    (write_scale_model(tmp_path) / "requirements.txt").write_text("six\n")
    deployer = Deployer(cloud, tmp_path, image=image, imagePython="3.14")

    with pytest.raises(DeployError, match=r"pulumi config set imagePython 3\.1[0-3]"):
        deployer.up()

    with pytest.raises(UnreachableError, match="`pulumi up` brings it back"):
        deployer.client().infer("scale", X)


def test_an_endpoint_whose_triton_found_its_gpu_says_so(several):
    assert gpu_proof.FOUND in several.said


def test_an_endpoint_whose_triton_found_no_gpu_fails_and_is_deleted(cloud, tmp_path, monkeypatch):
    monkeypatch.setattr(cloud.sagemaker, "gpus_work", False)
    deployer = Deployer(cloud, write_scale_model(tmp_path).parent)

    with pytest.raises(DeployError, match=r"(?s)found no GPU.*\] .*CUDA.*was deleted"):
        deployer.up()

    assert deployer.live is None


def assert_knows_good_from_bad(deployer, model):
    texts = np.array([["A wonderful film."], ["A dreadful film."]], dtype=object)
    probs = deployer.client().infer(model, {"text": texts})["probs"]

    assert probs[0, 1] > 0.99
    assert probs[1, 0] > 0.99


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("repository", "settings"),
    [
        (EXAMPLES, {"image": "25.04"}),
        (EXAMPLES, {"image": "25.09"}),
        (EXAMPLES, {"instanceType": "ml.c5.xlarge", "instanceHourlyUsd": 0.2}),
        (CHECKOUT / "tests/support/old_sentiment", {}),
    ],
)
def test_sentiment_works_on_an_image_without_torch(cloud, repository, settings):
    cloud.sagemaker.quotas["ml.c5.xlarge"] = 1
    deployer = Deployer(cloud, repository, models="sentiment", **settings)
    deployer.up()

    assert_knows_good_from_bad(deployer, "sentiment")
    deployer.endpoint.delete(silent)


@pytest.mark.exhaustive
def test_the_engine_serves_a_private_model_as_a_member_on_a_multi_model_endpoint(
    cloud, tmp_path, monkeypatch
):
    settings = shutil.copytree(EXAMPLES / "sentiment", tmp_path / "sentiment") / "1/model.json"
    public = json.loads(settings.read_text())
    settings.write_text(json.dumps(public | {"model": "private/own"}))
    private = {"private/own": downloads.snapshot(public["model"])}
    monkeypatch.setattr(hub, "serve_on", partial(hub.serve_on, more=private))
    write_scale_model(tmp_path)
    (tmp_path / "outer").mkdir()
    (tmp_path / "outer/config.pbtxt").write_text("""
        platform: "ensemble" max_batch_size: 8
        input { name: "text" data_type: TYPE_STRING dims: 1 }
        output { name: "probs" data_type: TYPE_FP32 dims: 2 }
        ensemble_scheduling { step { model_name: "sentiment" model_version: -1
            input_map { key: "text" value: "text" } output_map { key: "probs" value: "probs" } } }
    """)
    deployer = Deployer(cloud, tmp_path, env={"HF_TOKEN": hub.APPROVED_TOKEN})
    deployer.up()

    assert set(deployer.serving.target_models) == {"outer", "scale"}
    assert_knows_good_from_bad(deployer, "outer")
    assert hub.APPROVED_TOKEN not in str(deployer.live.fleet.container)
    deployer.endpoint.delete(silent)


@pytest.mark.exhaustive
def test_a_vllm_model_streams_from_the_users_own_image(cloud):
    image = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton:25.09-vllm-python-py3"
    deployer = Deployer(cloud, EXAMPLES, models="smollm", image=image, env={"HF_TOKEN": "hf_test"})
    deployer.up()
    client, sampling = deployer.client(), {"max_tokens": 8, "temperature": 0}

    pieces = list(client.generate("smollm", "The capital of France is", parameters=sampling))

    assert len(pieces) > 1
    assert "Paris" in "".join(pieces)
    assert any(
        call.action.endswith("GetSecretValue") and deployer.name in call.resource
        for call in cloud.calls
    )
    with pytest.raises(InferenceError, match="max_tokens"):
        list(client.generate("smollm", "Hello", parameters={"max_tokens": -1}))
    deployer.endpoint.delete(silent)
