import os

import numpy as np
import pytest

from tests.support.gguf_writer import Type, write
from tests.tritonup.check.support.build import X_TO_Y, findings, only
from tests.tritonup.check.test_fit import DROPLET, NVIDIA, OWN_IMAGE, T4, hub, llm  # noqa: F401

LOCAL = {"target": "local"}
PORTABLE = DROPLET | {"image": f"{NVIDIA}:25.11-py3"}
NEW = DROPLET | {"image": f"{NVIDIA}:26.07-vllm-python-py3"}
VALUES = {"{}.block_count": 32, "{}.context_length": 4096, "{}.embedding_length": 4096}
VALUES |= {"{}.attention.head_count": 32, "{}.attention.head_count_kv": 8}
VALUES |= {"tokenizer.ggml.tokens": ["a"]}
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


def gguf(path, architecture="llama", values=(), *, billions=0, kind=Type.Q4_0, parts=1):
    """With `billions`, its last tensor is that large, as a hole in the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    tensors = {name: (np.zeros((7, 18 * 2), np.uint8), Type.Q4_0) for name in ("a", "last")}
    write(path, architecture, VALUES | dict(values), tensors, parts=parts)
    if billions or kind != Type.Q4_0:
        rows, data = billions * 10**9 // 64 or 7, path.read_bytes()
        at = data.rindex(b"last") + 16
        entry = rows.to_bytes(8, "little") + int(kind).to_bytes(4, "little")
        path.write_bytes(data[:at] + entry + data[at + 12 :])
        os.truncate(path, len(data) + rows * 36)
    return path


@pytest.mark.parametrize("name", ["w/m-Q4_0.gguf", "./w/m-Q4_0.gguf", "w:Q4_0", ".:q4_0"])
def test_a_file_in_the_version_folder_is_read_by_any_of_its_names(tmp_path, name):
    gguf(tmp_path / "m/1/w/m-Q4_0.gguf")
    assert findings(tmp_path, llm(name), **LOCAL) + findings(tmp_path, None, "warning") == []
    error = only(findings(tmp_path, llm(name, max_model_len=5000), **LOCAL))
    assert "reads 4096 tokens" in error


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda data: data[:-40], "It is cut short: it has"),
        (lambda data: data[:60], "It is cut short, inside its header"),
        (lambda data: data[:16] + b"\xff" * 8 + data[24:], "header is damaged"),
        (lambda _: LFS, "git lfs pull"),
        (lambda _: b"", "It is empty"),
        (lambda _: b"<!DOCTYPE html>", "a web page"),
        (lambda _: b'\x40\0\0\0\0\0\0\0{"w":{}}', "It is a safetensors file"),
    ],
)
def test_a_file_that_is_no_whole_gguf_is_one_error(tmp_path, damage, says):
    path = gguf(tmp_path / "m/1/m.gguf")
    path.write_bytes(damage(path.read_bytes()))
    error = only(findings(tmp_path, llm("m.gguf"), **PORTABLE))
    assert error.startswith("m/1/m.gguf") and says in error


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("m-Q4.gguf", "Did you mean `m-Q4_0.gguf`"),
        (".:Q8_0", "no GGUF file for Q8_0. Its GGUF files are: m-Q4_0.gguf"),
        (".", "Write `./m-Q4_0.gguf`"),
        ("llama3.2:3b", "`OWNER/NAME:Q4_K_M`"),
        ("acme/m:main", 'set `"revision"`'),
        ("https://huggingface.co/a/b/resolve/main/c.gguf?download=true", "only `a/b/c.gguf`"),
        ("hf.co/a/b:Q4_K_M", "only `OWNER/NAME:Q4_K_M`"),
    ],
)
def test_a_name_that_means_no_file_is_mended(tmp_path, name, says):
    gguf(tmp_path / "m/1/m-Q4_0.gguf")
    assert says in only(findings(tmp_path, llm(name)))


@pytest.mark.parametrize("name", ["a/b:Q4_K_M", "a/b:UD-IQ2_XXS", "a/b:BF16", "a/b/c/d e.gguf"])
def test_a_file_on_the_hub_passes_with_a_note_on_the_plugin(tmp_path, name):
    assert findings(tmp_path, llm(name)) + findings(tmp_path, None, "warning") == []
    assert "plugin `vllm-gguf-plugin` for GGUF from 26.07" in only(findings(tmp_path, None, "note"))


def test_a_repository_of_gguf_files_needs_a_quantization(tmp_path):
    assert "`a/b-GGUF:Q4_K_M`" in only(findings(tmp_path, llm("a/b-GGUF"), "warning"))


@pytest.mark.parametrize(
    ("made", "says"),
    [
        ({"architecture": "mamba"}, "Its architecture is `mamba`"),
        ({"values": {"{}.expert_count": 8}}, "mixture of experts"),
        ({"kind": 99}, "GGML type 99"),
    ],
)
def test_what_only_vllm_may_read_is_an_error_for_the_portable_engine(tmp_path, made, says):
    gguf(tmp_path / "m/1/m.gguf", **made)
    assert says in only(findings(tmp_path, llm("m.gguf"), **LOCAL))
    assert says in only(findings(tmp_path, None, "warning"))
    assert not any(says in error for error in findings(tmp_path, **DROPLET))


def test_an_adapter_or_a_projector_is_no_model(tmp_path):
    gguf(tmp_path / "m/1/m.gguf", values={"general.type": "adapter"})
    assert "its type is `adapter`" in only(findings(tmp_path, llm("m.gguf")))
    gguf(tmp_path / "m/1/m.gguf", "clip")
    assert "its type is `mmproj`" in only(findings(tmp_path))


def test_a_split_model_needs_every_part_under_its_own_name(tmp_path):
    gguf(tmp_path / "m/1/m.gguf", parts=2)
    first, second = sorted((tmp_path / "m/1").iterdir())
    assert findings(tmp_path, llm(first.name), **LOCAL) == []
    assert any("cannot read a split" in error for error in findings(tmp_path, **DROPLET))
    second.unlink()
    assert "`m-00002-of-00002.gguf` is missing" in only(findings(tmp_path))
    first.rename(first.with_name("m.gguf"))
    assert "one of 2 parts" in only(findings(tmp_path, llm("m.gguf")))


@pytest.mark.parametrize(
    "files",
    [
        {"m/config.pbtxt": f'platform: "pytorch_libtorch"\n{X_TO_Y}'},
        {"m/config.pbtxt": f'backend: "pytorch" default_model_filename: "w.gguf"\n{X_TO_Y}'},
        {"m/config.pbtxt": 'backend: "vllm"'},
        {},
    ],
)
def test_a_gguf_file_without_a_model_json_is_shown_the_way(tmp_path, files):
    gguf(tmp_path / "m/1/w.gguf")
    assert 'model.json with `{"model": "w.gguf"}`' in only(findings(tmp_path, files))


def test_a_new_image_needs_the_plugin_in_the_models_requirements(tmp_path):
    error = only(findings(tmp_path, llm("a/b:Q4_K_M"), **NEW))
    assert "26.07 reads GGUF only with a plugin" in error and "Add `vllm-gguf-plugin`" in error
    assert findings(tmp_path, {"m/requirements.txt": "vllm_gguf_plugin>=0.0.2"}, **NEW) == []


def test_the_default_image_needs_no_plugin_but_takes_fewer_names(tmp_path):
    error = only(findings(tmp_path, llm("a/b:Q4_K_M"), **DROPLET))
    assert "does not know names" in error and "25.11-py3, where the portable engine" in error
    assert findings(tmp_path, **PORTABLE) == []
    assert "`hf_config_path`" in only(findings(tmp_path, llm("a/b/c.gguf"), **DROPLET))
    whole = llm("a/b/c.gguf", tokenizer="a/c", hf_config_path="a/c")
    assert findings(tmp_path, whole, **DROPLET) == []
    assert any("by itself" in note for note in findings(tmp_path, None, "note", **DROPLET))


@pytest.mark.parametrize(
    "stack", [DROPLET | {"image": "mine:1"}, T4 | {"image": f"{OWN_IMAGE}:26.10"}]
)
def test_an_image_of_the_users_own_may_need_the_plugin(tmp_path, stack):
    assert findings(tmp_path, llm("a/b:Q4_K_M"), **stack) == []
    assert "Add `vllm-gguf-plugin`" in only(findings(tmp_path, None, "warning", **stack))


def test_the_gated_tokenizer_of_an_open_file_needs_the_token(tmp_path):
    files = llm("a/b:Q4_K_M", tokenizer="meta-llama/Llama-3.2-1B")
    assert "meta-llama/Llama-3.2-1B is gated" in only(findings(tmp_path, files, **LOCAL))


def test_a_cached_file_fits_a_gpu_packed_and_not_unpacked(tmp_path, hub):  # noqa: F811
    gguf(hub / "models--a--b/snapshots/123/b-Q4_0.gguf", billions=14)
    files = llm("a/b:Q4_0", revision="123") | {"m/requirements.txt": "vllm-gguf-plugin"}
    assert findings(tmp_path, files, **NEW) == []
    assert "26.1 GiB for unpacked weights and 0.5 GiB of KV" in only(findings(tmp_path, **PORTABLE))
    tight = llm("a/b:Q4_0", revision="123", gpu_memory_utilization=0.3)
    assert "needs 7.3 GiB for weights" in only(findings(tmp_path, tight, **NEW))


def test_a_gpu_stack_says_what_the_portable_engine_unpacks(tmp_path):
    gguf(tmp_path / "m/1/m.gguf", billions=3)
    note = only(findings(tmp_path, llm("m.gguf"), "note", **PORTABLE))
    assert "take 5.6 GiB of the GPU" in note and "saved in 1.6 GiB" in note
