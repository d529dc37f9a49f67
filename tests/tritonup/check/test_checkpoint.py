"""A language model whose Hugging Face files travel with it."""

import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.check.support.build import findings, only
from tests.tritonup.check.test_fit import DROPLET, hub, llm  # noqa: F401
from tests.tritonup.check.test_gguf import LFS, LOCAL, PORTABLE

HEADER = b'{"__metadata__":{},"w":{"dtype":"F32","shape":[9],"data_offsets":[0,36]}}'
WHOLE = struct.pack("<Q", len(HEADER)) + HEADER + bytes(36)
INDEX = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})
LARGE = "Qwen/Qwen2.5-14B-Instruct"


def carried(files, model="weights", **arguments):
    held = {f"m/1/weights/{name}": data for name, data in ({"config.json": "{}"} | files).items()}
    return llm(model, **arguments) | held


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"model.safetensors": LFS}, "git lfs pull"),
        ({"model.safetensors": WHOLE[:-1]}, "cut short"),
        ({"model.safetensors": WHOLE[:20]}, "cut short"),
        ({"pytorch_model.bin": b"PK\x03\x04 and no end"}, "cut short"),
        ({"model.safetensors.index.json": INDEX, "model-1.safetensors": WHOLE}, "`model-2.safe"),
    ],
)
def test_weights_that_are_not_all_there_are_an_error(tmp_path, files, says):
    assert says in only(findings(tmp_path, carried(files)))


def test_a_config_without_weights_is_a_warning(tmp_path):
    assert "and no weights" in only(findings(tmp_path, carried({}), "warning"))


def test_a_pointer_to_a_form_that_is_not_used_is_no_error(tmp_path):
    assert findings(tmp_path, carried({"model.safetensors": WHOLE, "pytorch_model.bin": LFS})) == []


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(position=st.integers(0, 80), damage=st.text('{}[]":,9e-', min_size=1, max_size=3))
def test_a_damaged_header_or_index_gives_findings_only(tmp_path_factory, position, damage):
    def damaged(data):
        return data[:position] + damage.encode() + data[position + len(damage) :]

    files = {"model-1.safetensors": damaged(WHOLE), "model-2.safetensors": WHOLE}
    files["model.safetensors.index.json"] = damaged(INDEX.encode())
    for error in findings(tmp_path_factory.mktemp("damaged"), carried(files)):
        assert "cut short" in error or "which the folder lacks" in error


def test_a_misspelt_folder_is_noticed_in_each_key(tmp_path):
    files = carried({"model.safetensors": WHOLE}, "weigths", tokenizer="./weight")
    assert "Did you mean `weights`" in only(findings(tmp_path, files))
    assert "Did you mean `weights`" in only(findings(tmp_path, None, "warning"))


def test_nvidias_backend_does_not_find_a_tokenizer_in_the_version_folder(tmp_path):
    files = carried({}, "a/b", tokenizer="weights")
    assert "does not look for `weights`" in only(findings(tmp_path, files, **DROPLET))
    assert findings(tmp_path, **PORTABLE) == []


@pytest.mark.parametrize(
    "saving", [{"quantization": "fp8"}, {"tensor_parallel_size": 2}, {"cpu_offload_gb": 20}]
)
def test_what_only_vllm_saves_does_not_make_a_model_fit_the_portable_engine(tmp_path, saving):
    files = llm(LARGE, max_model_len=1024, **saving)
    assert "GiB for weights" in only(findings(tmp_path, files, **PORTABLE))
    assert f"ignores `{only(list(saving))}`" in only(
        findings(tmp_path, None, "warning", **PORTABLE)
    )


def test_a_model_that_is_larger_than_this_computers_memory_is_a_warning(tmp_path):
    assert "This computer has" in only(findings(tmp_path, llm("a/b-9000B"), "warning", **LOCAL))


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"m/config.json": "{}", "m/model.safetensors": WHOLE}, "run `tritonup add FOLDER`"),
        ({"m/w.gguf": "GGUF"}, "Move `w.gguf` into `1/`. Only the `vllm` backend"),
        ({"m/1/model.json": '{"model": "a/b"}'}, 'Write `backend: "vllm"`'),
    ],
)
def test_a_downloaded_language_model_is_told_what_it_lacks(tmp_path, files, says):
    assert says in only(findings(tmp_path, files))
