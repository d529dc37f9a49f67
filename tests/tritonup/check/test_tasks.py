"""Models of the `tritonup` backend."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.rig.hub import APPROVED_TOKEN
from tests.tritonup.check.support.build import X_TO_Y, findings, only, tensor
from tests.tritonup.check.test_checkpoint import WHOLE
from tests.tritonup.check.test_fit import DROPLET, NVIDIA, llm
from tests.tritonup.check.test_gguf import LFS
from tests.tritonup.check.test_hub_access import (  # noqa: F401
    OPEN,
    PRIVATE,
    TARGETS,
    asked,
    deploy,
)
from tests.tritonup.sizing.support import EMBEDDER, embedder
from tests.tritonup.sizing.test_arithmetic import ANYTHING
from tritonup.errors import RepositoryError

FOLDER = {"e/1/w/config.json": "{}", "e/1/w/model.safetensors": WHOLE}
PROGRAM = {"config": f'backend: "tritonup"\n{X_TO_Y}', "task": "torch-export", "revision": None}
IMAGES = [f"{NVIDIA}:25.11-vllm-python-py3", f"{NVIDIA}:25.11-py3", "example.com/mine:1"]


def changed(old, new):
    assert old in EMBEDDER
    return embedder(config=EMBEDDER.replace(old, new))


@pytest.mark.parametrize(
    "stack",
    [{}, {"target": "sagemaker"}, *TARGETS, *(DROPLET | {"image": image} for image in IMAGES)],
)
def test_every_target_has_the_engine(tmp_path, stack):
    files = embedder() | embedder("f", model="w", revision=None)
    files |= {path.replace("e/", "f/", 1): content for path, content in FOLDER.items()}
    assert findings(tmp_path, files, **stack) + findings(tmp_path, None, "warning", **stack) == []


def test_the_engine_goes_into_the_vllm_image(tmp_path):
    assert findings(tmp_path, embedder() | llm("Qwen/Qwen3-0.6B"), **DROPLET) == []


@pytest.mark.parametrize(
    ("files", "says"),
    [
        (embedder(task="embeding"), "model.json:2: There is no task `embeding`. Did you mean `emb"),
        (embedder(max_len=5), "model.json:6: `max_len` is not a key"),
        (embedder(parameters="22M"), "model.json:5: `parameters` must be a whole number"),
        (embedder(model=None), "has no `model`"),
        (embedder() | {"e/1/model.json": '{"tsk": "embedding", "model": "a/b"}'}, "mean `task`"),
        (embedder() | {"e/1/model.json": '{\n"task": embedding}'}, "json:2: It is not valid JSON"),
        (embedder() | {"e/1/model.json": "[]"}, "must hold a JSON object"),
        (embedder() | {"e/2/notes.txt": ""}, "Version 2 has no `model.json`"),
        (changed('"text"', '"texts"'), "pbtxt:3: The task `embedding` has no input `texts`"),
        (changed('"embedding"', '"vector"'), "has no output `vector`. It has `embedding`."),
        (changed("TYPE_FP32", "TYPE_FP16"), "pbtxt:4: `embedding` is TYPE_FP16"),
        (changed("[ 1 ]", "[ -1 ]"), "Write `dims: [ 1 ]`"),
        (changed("[ 384 ]", "[ -1, 384 ]"), "the batch is not written there"),
        (changed("256", "0"), "takes batches"),
        (
            changed(tensor("output", "embedding", "[ 384 ]"), ""),
            'Add `output [ { name: "embedding", data_type: TYPE_FP32, dims: [ -1 ] } ]`.',
        ),
        (changed("256", "2 model_transaction_policy { decoupled: true }"), "each request once"),
        (embedder() | {"e/requirements.txt": "Torch==2.9"}, "Add the line `transformers>=4.56`"),
        (embedder() | {"e/requirements.txt": "torch\ntransformers<4.56"}, "txt:2: `transformers<"),
        (embedder() | {"e/requirements.txt": "torch\ntransformers==4.3.*"}, "too old"),
        (embedder(model="weights", revision=None), "json:3: There is no folder `weights`"),
        (embedder(model="./w/a/b"), "There is no folder `./w/a/b`"),
        (embedder(model="https://huggingface.co/a/b"), "Write only `OWNER/NAME`"),
        (embedder(model="w") | {"e/1/w/model.safetensors": WHOLE}, "with a config.json"),
        (embedder(model="w") | FOLDER | {"e/1/w/model.safetensors": LFS}, "git lfs pull"),
        (embedder(model="w") | FOLDER | {"e/1/w/model.safetensors": WHOLE[:-1]}, "cut short"),
        (
            embedder(model="w") | FOLDER | {"e/1/w/modules.json": '[{"type": "x.Y", "path": ""}]'},
            "The engine cannot serve this model",
        ),
        (embedder(**PROGRAM, model="model.pt") | {"e/1/model.pt2": "x"}, "mean `model.pt2`"),
        (embedder(**PROGRAM, model="model.pt2") | {"e/1/model.pt2": LFS}, "git lfs pull"),
    ],
)
def test_each_mistake_has_one_error(tmp_path, files, says):
    assert says in only(findings(tmp_path, files))


def test_every_wrong_key_is_reported_at_once(tmp_path):
    errors = findings(tmp_path, embedder(precision="half", max_length=0, batch=1))
    assert [error.partition(": ")[0] for error in errors] == [f"e/1/model.json:{n}" for n in "678"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_has_the_same_findings(tmp_path, encoding):
    files = embedder(max_length=0)
    saved = {path: text.replace("\n", "\r\n").encode(encoding) for path, text in files.items()}
    assert only(findings(tmp_path, saved)) == only(findings(tmp_path, files))


@pytest.mark.parametrize("wish", ["transformers", "transformers==4.56.*", "transformers<6"])
def test_any_requirement_that_allows_a_new_enough_version_passes(tmp_path, wish):
    assert findings(tmp_path, embedder() | {"e/requirements.txt": f"torch\n{wish}"}) == []


@pytest.mark.parametrize("revision", [None, "main", "1111111"])
def test_a_model_that_is_not_pinned_is_a_warning(tmp_path, revision):
    assert "not pinned" in only(findings(tmp_path, embedder(revision=revision), "warning"))
    assert findings(tmp_path) == []


def test_an_image_model_needs_a_real_sample(tmp_path):
    config = EMBEDDER.replace('"text"', '"image"').replace('"embedding"', '"probs"')
    files = embedder(config=config, task="image-classification")
    assert "no sample_request.json" in only(findings(tmp_path, files, "warning"))
    assert "Add the line `pillow`" in only(findings(tmp_path))


def test_the_hub_is_asked_before_renting(tmp_path, asked):  # noqa: F811
    assert deploy(tmp_path, embedder(model=OPEN)) == []
    assert asked == [(f"/{OPEN}/resolve/{'1' * 40}/config.json", "")]
    with pytest.raises(RepositoryError, match=r"json:3: .* no public model private/llm"):
        deploy(tmp_path, embedder(model=PRIVATE))
    assert deploy(tmp_path, {}, APPROVED_TOKEN) == []
    with pytest.raises(RepositoryError, match=r"json:4: .* has no revision `2222"):
        deploy(tmp_path, embedder(model=OPEN, revision="2" * 40))


KEYS = ["task", "model", "revision", "parameters", "precision", "max_batch_tokens", ""]


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(st.sampled_from(KEYS), ANYTHING, max_size=2))
def test_any_model_json_gives_findings_in_that_file_and_no_exception(tmp_path, values):
    files = embedder()
    files["e/1/model.json"] = json.dumps(json.loads(files["e/1/model.json"]) | values)
    for error in findings(tmp_path, files, **DROPLET):
        assert error.startswith("e/1/model.json:1: ") or "GiB" in error
