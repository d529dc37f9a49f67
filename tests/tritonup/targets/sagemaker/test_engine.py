"""A model of tritonup's engine, which travels to an endpoint as a Python model."""

import json

import pytest
from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.support.environment import CHECKOUT
from tests.support.triton import write_scale_model
from tritonup import backends
from tritonup.progress import silent
from tritonup.repository import build_release
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker import packing
from tritonup.targets.sagemaker.images import choose_image
from tritonup.targets.sagemaker.serving import plan_serving

EXAMPLES = CHECKOUT / "model_repository"


def parts(repository=EXAMPLES, models="sentiment", **values):
    settings = parse_settings({"target": "sagemaker", "models": models, **values})
    return build_release(repository, settings.models), choose_image(settings, "us-east-1"), settings


@pytest.fixture
def bundled(tmp_path, monkeypatch):
    """The requirements that are asked for. pip is slow."""
    asked = []
    (tmp_path / ".bundle").mkdir()
    monkeypatch.setattr(
        packing, "bundle", lambda lines, *_: asked.extend(lines) or tmp_path / ".bundle"
    )
    return asked


def packed(*arguments, **values):
    release, image, _ = parts(*arguments, **values)
    (archive,) = packing.pack(release, image, silent, secrets=False).values()
    return {file.path: file.source for file in archive.files}


def config_in(files):
    return text_format.Parse(files["sentiment/config.pbtxt"].decode(), ModelConfig())


def test_awss_image_serves_it_with_its_secrets_and_a_cache_on_the_large_disk():
    planned = plan_serving(*parts(env={"HF_TOKEN": "hf_secret"}))

    assert planned.engines == {"sentiment": "tritonup's engine"}
    assert (planned.secret_names, planned.notices) == (("HF_TOKEN",), ())
    assert planned.environment["HF_HOME"] == "/tmp/huggingface"
    assert plan_serving(*parts(env={"HF_HOME": "/mine"})).environment["HF_HOME"] == "/mine"
    assert "HF_HOME" not in plan_serving(*parts(models="word_count")).environment


def test_it_carries_the_engine_and_its_requirements_and_no_weights(bundled):
    files = packed()

    assert config_in(files).backend == "python"
    assert config_in(files).parameters["EXECUTION_ENV_PATH"].string_value.endswith("/_tritonup")
    assert all(files[f"sentiment/1/{p}"] == text for p, text in backends.files("tritonup").items())
    assert json.loads(files["sentiment/1/model.json"])["revision"]
    assert {"torch", "numpy"} <= set(bundled)
    assert not [path for path in files if path.endswith((".safetensors", ".bin"))]


def test_every_version_gets_the_engine_in_place_of_a_stray_model_py(bundled, tmp_path):
    for version in ("1", "3"):
        (tmp_path / "sentiment" / version).mkdir(parents=True)
        settings = (EXAMPLES / "sentiment/1/model.json").read_bytes()
        (tmp_path / "sentiment" / version / "model.json").write_bytes(settings)
    (tmp_path / "sentiment/1/model.py").write_text("raise SystemExit")
    config = (EXAMPLES / "sentiment/config.pbtxt").read_text()
    (tmp_path / "sentiment/config.pbtxt").write_text(f'{config}default_model_filename: "other"\n')

    files = packed(tmp_path)

    entry = backends.files("tritonup")["model.py"]
    assert files["sentiment/1/model.py"] == files["sentiment/3/model.py"] == entry
    assert not config_in(files).default_model_filename


@pytest.mark.parametrize("instance", ["ml.g4dn.xlarge", "ml.c6i.xlarge"])
def test_its_instances_suit_the_endpoints_device(bundled, instance):
    model = parts()[0]["sentiment"]
    expected = (model if instance.startswith("ml.g") else model.on_cpu()).config

    config = config_in(packed(instanceType=instance))

    assert model.config.instance_group != model.on_cpu().config.instance_group
    assert config.instance_group == expected.instance_group
    assert config.dynamic_batching == expected.dynamic_batching


def test_only_a_release_with_the_engine_is_packed_anew_when_its_code_changes(tmp_path, monkeypatch):
    def fingerprints():
        both = (parts(), parts(tmp_path, "scale"))
        return [packing.fingerprint(release, image, secrets=True) for release, image, _ in both]

    write_scale_model(tmp_path)
    before, code = fingerprints(), backends.files("tritonup")
    monkeypatch.setattr(backends, "files", lambda _: code | {"tritonup_served/new.py": b""})
    after = fingerprints()

    assert (after[0] != before[0], after[1] == before[1]) == (True, True)
