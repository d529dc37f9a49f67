"""The script that a host runs to download the weights of models on tritonup's engine."""

import json
import subprocess
import sys

import pytest

from provisioning import weights
from tests.rig import hub
from tests.support.environment import scrubbed
from tritonup.repository import build_release

COMMIT = "c0ffee" + "0" * 34
NEEDED = ("1_Pooling/config.json", "config.json", "model.safetensors")


def models(repository, **settings):
    (repository / "embed/1").mkdir(parents=True, exist_ok=True)
    (repository / "embed/config.pbtxt").write_text('backend: "tritonup"')
    (repository / "embed/1/model.json").write_text(json.dumps({"task": "embedding", **settings}))
    return build_release(repository).models


@pytest.fixture
def fetch(tmp_path):
    for name in (*NEEDED, "pytorch_model.bin", "onnx/model.onnx"):
        (tmp_path / COMMIT / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / COMMIT / name).write_text("{}")
    repositories = dict.fromkeys(("org/open", "private/own"), tmp_path / COMMIT)

    def run(token="", **settings):
        pinned = weights.for_the_engine(models(tmp_path / "models", **settings))
        for name, text in weights.script_files([], pinned).items():
            (tmp_path / name).write_text(text)
        env = scrubbed() | {"HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "HF_TOKEN": token}
        del env["HF_HUB_DISABLE_IMPLICIT_TOKEN"]
        command = [sys.executable, tmp_path / "fetch.py"]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
        return done.returncode, done.stdout, sorted(downloaded)

    with hub.on_loopback(repositories) as (url, downloaded):
        yield run


@pytest.mark.integration
def test_only_the_pinned_files_that_the_engine_reads_are_downloaded(fetch):
    done = fetch(hub.APPROVED_TOKEN, model="private/own", revision=COMMIT)

    assert done == (0, "", [f"private/own/{name}" for name in NEEDED])


@pytest.mark.integration
@pytest.mark.parametrize(
    "settings",
    [
        {"model": "private/own", "revision": COMMIT},
        pytest.param({"model": "org/open", "revision": "1" * 40}, marks=pytest.mark.exhaustive),
        pytest.param({"model": hub.LLAMA}, marks=pytest.mark.exhaustive),
    ],
)
def test_a_refusal_by_the_hub_names_the_model(fetch, settings):
    assert fetch(**settings) == (3, f"refused={settings['model']}\n", [])


def test_a_folder_that_travels_with_the_model_is_not_sought_on_the_hub(tmp_path):
    assert weights.for_the_engine(models(tmp_path, model="weights")) == [("weights", None)]
    (tmp_path / "embed/1/weights").mkdir()
    (tmp_path / "embed/1/weights/model.json").write_text("{}")

    assert weights.for_the_engine(models(tmp_path, model="weights")) == []
    assert weights.for_the_engine(models(tmp_path, model="org/name", unknown=1)) == []
