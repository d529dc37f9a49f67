import io
import re
import shutil
import tarfile

import numpy as np
import pytest

from tests.support.environment import CHECKOUT
from tests.support.triton import write_scale_model
from tritonup.errors import DeployError, InferenceError, RepositoryError, SettingsError
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker import packing
from tritonup.targets.sagemaker.client import MOST_BYTES, SageMakerClient
from tritonup.targets.sagemaker.images import choose_image
from tritonup.targets.sagemaker.rollout import validate_samples
from tritonup.targets.sagemaker.serving import plan_serving

EXAMPLES = CHECKOUT / "model_repository"
OLD_SENTIMENT = CHECKOUT / "tests/support/old_sentiment"
OWN = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton:25.09-vllm-python-py3"


def parts(repository, secret_keys=(), **values):
    settings = parse_settings({"target": "sagemaker", **values}, secret_keys=secret_keys)
    release = build_release(repository, settings.models)
    return release, choose_image(settings, "us-east-1"), settings


def serving(repository=EXAMPLES, **values):
    return plan_serving(*parts(repository, **values))


def client(planned):
    return SageMakerClient("nowhere", region="us-east-1", signatures=planned.signatures)


def test_an_ensemble_is_the_one_model_of_its_endpoint():
    planned = serving(OLD_SENTIMENT, models="sentiment, sentiment_tokenizer")

    assert planned.environment["SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"] == "sentiment"
    assert (list(planned.signatures), planned.target_models) == (["sentiment"], {})
    assert "sentiment_tokenizer" in planned.notices[0]
    assert client(planned).signature("sentiment").inputs[0].shape == (-1, 1)


def test_unrelated_models_make_a_multi_model_endpoint():
    planned = serving(models="sentiment, linear_regression_model")

    assert planned.target_models["sentiment"] == "sentiment.tar.gz"
    assert "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME" not in planned.environment


def test_a_vllm_model_streams_from_the_users_own_image():
    planned = serving(models="smollm", image=OWN)

    assert planned.environment["SAGEMAKER_TRITON_INFERENCE_TYPE"] == "generate_stream"
    assert client(planned).signature("smollm").generates_text
    assert "SAGEMAKER_TRITON_ADDITIONAL_ARGS" not in planned.environment


def test_vllm_in_an_ensemble_loads_alone(tmp_path):
    shutil.copytree(EXAMPLES / "smollm", tmp_path / "smollm")
    (tmp_path / "chat").mkdir()
    (tmp_path / "chat/config.pbtxt").write_text("""
        platform: "ensemble"
        input { name: "q" data_type: TYPE_STRING dims: 1 }
        output { name: "a" data_type: TYPE_STRING dims: -1 }
        ensemble_scheduling { step { model_name: "smollm" model_version: -1
          input_map { key: "text_input" value: "q" }
          output_map { key: "text_output" value: "a" } } }
    """)
    more = "SAGEMAKER_TRITON_ADDITIONAL_ARGS"
    planned = serving(tmp_path, models="chat", image=OWN, env={more: "--log-format=ISO8601"})
    assert planned.environment[more] == "--model-load-thread-count=1 --log-format=ISO8601"


def test_a_model_that_asks_for_a_cache_gets_one_unless_the_stack_gives_its_own(tmp_path):
    write_scale_model(tmp_path, config="response_cache { enable: true }")
    more, own = "SAGEMAKER_TRITON_ADDITIONAL_ARGS", "--cache-config=local,size=1048576"

    assert serving(tmp_path).environment[more].startswith("--cache-config=local,size=")
    assert serving(tmp_path, env={more: own}).environment[more] == own


def test_every_model_that_cannot_be_served_is_named(tmp_path):
    for name in ("first", "second"):
        shutil.copytree(EXAMPLES / "smollm", tmp_path / name)

    with pytest.raises(RepositoryError, match=r"(?s)`first` needs.*`second` needs"):
        serving(tmp_path)


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"models": "smollm"}, r"AWS's Triton image lacks\. Copy nvcr\.io\S+vllm.*set image URI"),
        ({"models": "smollm, sentiment", "image": OWN}, "a stack of its own"),
        ({"models": "smollm", "image": OWN.replace("25.09", "24.09")}, "25.04 or later"),
    ],
)
def test_a_vllm_model_that_could_not_run_is_refused(values, said):
    with pytest.raises((RepositoryError, SettingsError), match=said):
        serving(**values)


def test_a_model_whose_tensors_cannot_be_known_is_refused(tmp_path):
    model = write_scale_model(tmp_path)
    (model / "config.pbtxt").write_text('backend: "python"')
    with (model / "1/model.py").open("a") as code:
        code.write("\n    @staticmethod\n    def auto_complete_config(config): ...\n")

    with pytest.raises(RepositoryError, match="List its inputs and outputs"):
        serving(tmp_path)


def test_secrets_stay_out_of_the_containers_environment(tmp_path):
    write_scale_model(tmp_path)
    env = {"HF_TOKEN": "hf_secret", "MODE": "fast"}

    by_name, encrypted = serving(tmp_path, env=env), serving(tmp_path, env=env, secret_keys=["env"])

    assert (by_name.secret_names, by_name.environment["MODE"]) == (("HF_TOKEN",), "fast")
    assert encrypted.secret_names == ("HF_TOKEN", "MODE")
    assert not {"hf_secret", "fast"} & set(encrypted.environment.values())
    assert "hf_secret" not in by_name.environment.values()


def test_a_secret_that_no_model_could_read_is_not_sent():
    planned = serving(models="linear_regression_model", env={"HF_TOKEN": "hf_secret"})

    assert planned.secret_names == ()
    assert "hf_secret" not in str(planned)
    assert "none is given HF_TOKEN" in planned.notices[0]


@pytest.mark.parametrize(
    ("env", "secret_keys", "said"),
    [
        ({"SAGEMAKER_MULTI_MODEL": "true"}, [], "Remove it from `env`"),
        ({"SAGEMAKER_TRITON_THREAD_COUNT": "4"}, ["env"], "no place for secrets"),
        ({"LONG": "é" * 513}, [], "1024 bytes"),
        ({f"V{n}": "1" for n in range(101)}, [], "too large"),
        ({"A_TOKEN": "x" * 70_000}, [], "too large"),
    ],
)
def test_variables_that_aws_would_refuse_or_show_are_refused(tmp_path, env, secret_keys, said):
    write_scale_model(tmp_path)

    with pytest.raises(SettingsError, match=said):
        serving(tmp_path, env=env, secret_keys=secret_keys)


def test_secrets_are_refused_for_a_model_with_an_environment_of_its_own(tmp_path):
    own = 'parameters { key: "EXECUTION_ENV_PATH" value { string_value: "/opt/env" } }'
    write_scale_model(tmp_path, config=own)

    with pytest.raises(SettingsError, match="`scale` sets that itself"):
        serving(tmp_path, env={"HF_TOKEN": "hf_secret"})


def test_each_model_of_a_multi_model_endpoint_has_an_archive_with_its_own_folder(tmp_path):
    for name in ("one", "two"):
        write_scale_model(tmp_path, name)
    release, image, _ = parts(tmp_path)

    archives = packing.pack(release, image, silent, secrets=False)

    for name in ("one", "two"):
        with tarfile.open(fileobj=io.BytesIO(archives[f"{name}.tar.gz"].open().read())) as tar:
            assert {path.split("/")[0] for path in tar.getnames()} == {name}


def test_the_fingerprint_follows_the_image_only_where_something_is_bundled():
    def fingerprints(model):
        variants = (parts(EXAMPLES, models=model, image=image)[:2] for image in ("25.04", "25.09"))
        return {packing.fingerprint(*variant, secrets=False) for variant in variants}

    assert (len(fingerprints("linear_regression_model")), len(fingerprints("sentiment"))) == (1, 2)


@pytest.mark.parametrize("binary", [True, False])
def test_a_payload_over_the_limit_is_refused_before_anything_is_sent(binary):
    text = np.array([[b"a" * MOST_BYTES]], dtype=object)

    with pytest.raises(InferenceError, match=r"at most 6,291,456\. Send a smaller batch"):
        client(serving(models="sentiment")).infer("sentiment", {"text": text}, binary=binary)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda c: c.signature("sentimnet"), "Did you mean `sentiment`"),
        (lambda c: c.infer("sentiment", {}, version="2"), "latest version"),
        (lambda c: c.stream("sentiment", {}), "Use `infer`"),
        (lambda c: c.from_outputs({"endpointName": "x"}), "did not finish"),
    ],
)
def test_calls_that_sagemaker_has_no_route_for_are_explained(call, said):
    with pytest.raises(InferenceError, match=re.escape(said)):
        call(client(serving(models="sentiment")))


def test_a_rehearsal_judges_a_samples_inputs_and_not_its_expected_outputs(tmp_path):
    sample = write_scale_model(tmp_path) / "sample_request.json"
    sample.write_text('{"inputs": {"x": [1]}, "outputs": {"y": [2]}}')
    validate_samples(build_release(tmp_path), serving(tmp_path).signatures)

    sample.write_text('{"inputs": {"x": ["one"]}, "outputs": {"y": [2]}}')
    with pytest.raises(DeployError, match=r"sample_request\.json"):
        validate_samples(build_release(tmp_path), serving(tmp_path).signatures)


def test_a_rehearsal_finds_a_proof_that_could_not_be_sent(tmp_path):
    config = write_scale_model(tmp_path) / "config.pbtxt"
    text = config.read_text().replace("TYPE_FP32 dims: 1", "TYPE_STRING dims: 1", 1)
    config.write_text(text.replace("dims: 1", "dims: 260000", 1))

    with pytest.raises(DeployError, match="SageMaker takes at most"):
        validate_samples(build_release(tmp_path), serving(tmp_path).signatures)
