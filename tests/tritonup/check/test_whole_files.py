"""Weights, side files and archives that are not all there."""

import gzip
import io
import json
import pickle
import random

import numpy as np
import onnx
import pytest

from tests.tritonup.check.support import graphs
from tests.tritonup.check.support.build import only, write
from tests.tritonup.check.support.code import POINTER, app_faults, faults, model, tarred
from tritonup.check.whole_files import damage_of

NOISE = random.Random(0).randbytes(40_000)


def saved(save, *arguments):
    save(stream := io.BytesIO(), *arguments)
    return stream.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "U8", "shape": [40_000], "data_offsets": [0, 40_000]}})
    return len(header).to_bytes(8, "little") + header.encode() + NOISE


def hdf5():
    """Version 2 of the superblock, whose third address is that of the file's end."""
    start = b"\x89HDF\r\n\x1a\n\x02\x08\x08\x00" + bytes(16)
    return start + (36 + len(NOISE)).to_bytes(8, "little") + NOISE


WHOLE = {
    "w.safetensors": safetensors(),
    "w.npy": saved(np.save, np.ones((100, 50))),
    "w.npz": saved(np.savez, np.ones(5000)),
    "w.pt": saved(np.savez, np.ones(5000)),
    "w.pkl": pickle.dumps(list(range(256, 300))),
    "w.h5": hdf5(),
    "w.onnx": graphs.model(weights=[onnx.numpy_helper.from_array(np.ones(99), "w")]),
    "w.tar.gz": tarred({"w": NOISE}),
    "w.tar": tarred({"w": NOISE}, "w"),
    "tokenizer.json": json.dumps({"vocab": list(range(300))}).encode(),
}
WHOLE["w.onnx"] = WHOLE["w.onnx"].SerializeToString()


def opens(name):
    return model(initialize=f"open(Path(__file__).parent / {name!r}, 'rb')")


@pytest.mark.parametrize("name", WHOLE)
def test_a_cut_file_is_a_warning_and_an_error_if_the_code_opens_it(tmp_path, name):
    path, whole = f"m/1/{name}", WHOLE[name]
    assert faults(tmp_path, opens(name) | {path: whole}) == []
    cut = f"{path}: It is cut short. Copy or download it again."
    assert faults(tmp_path, {path: whole[: len(whole) // 2]}) == [f"error {cut}"]
    assert faults(tmp_path, model()) == [f"warning {cut}"]


@pytest.mark.parametrize("name", WHOLE)
def test_a_cut_is_found_wherever_it_is_and_no_content_crashes_the_check(tmp_path, name):
    chance, whole, path = random.Random(name), WHOLE[name], tmp_path / name
    # What follows a tar archive's content is padding.
    end = len(NOISE) if name == "w.tar" else len(whole) - 1
    for size in (chance.randrange(min(300, end // 2), end) for _ in range(10)):
        path.write_bytes(whole[:size])
        assert damage_of(path, size), size
        garbled = bytearray(whole[:size])
        garbled[chance.randrange(min(size, 100))] = chance.randrange(256)
        path.write_bytes(garbled)
        assert len(damage_of(path, size) or "ok") == 2


@pytest.mark.parametrize(
    ("content", "words"),
    [(POINTER, "Git LFS pointer"), ("", "It is empty"), ("<!DOCTYPE html>", "a web page")],
)
def test_something_else_in_place_of_the_weights(tmp_path, content, words):
    said = only(faults(tmp_path / "models", opens("w.pt") | {"m/1/w.pt": content}))
    assert said.startswith("error m/1/w.pt") and words in said
    said = only(app_faults(tmp_path / "app", "open('w.pt')", {"w.pt": content}))
    assert said.startswith("error w.pt") and words in said
    assert only(app_faults(tmp_path / "app", "")).startswith("warning w.pt")


def test_of_a_folder_only_the_weights_that_transformers_prefers_must_be_whole(tmp_path):
    files = model(initialize="self.Auto.from_pretrained(Path(__file__).parent / 'bert')")
    files |= {f"m/1/bert/{name}": POINTER for name in ("model.safetensors", "tf_model.h5")}
    assert [said.partition(":")[0] for said in faults(tmp_path, files)] == [
        "error m/1/bert/model.safetensors",
        "warning m/1/bert/tf_model.h5",
    ]


def test_pytorchs_own_weights_must_be_whole_where_there_are_no_safetensors(tmp_path):
    files = model(initialize="self.Auto.from_pretrained(Path(__file__).parent)")
    assert only(faults(tmp_path, files | {"m/1/pytorch_model.bin": POINTER})).startswith("error")
    assert only(faults(tmp_path, {"m/1/model.safetensors": safetensors()})).startswith("warning")


def test_every_shard_that_an_index_lists_must_be_there(tmp_path):
    index = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}})
    files = model(initialize="self.Auto.from_pretrained(Path(__file__).parent)")
    files |= {"m/1/model.safetensors.index.json": index, "m/1/model-1.safetensors": safetensors()}
    said = only(faults(tmp_path, files))
    assert said.startswith("error m/1/model.safetensors.index.json: It lists `model-2.safetensors`")
    assert faults(tmp_path, {"m/1/model-2.safetensors": safetensors()}) == []


def test_unusual_files_that_are_whole_are_no_fault(tmp_path):
    tar = WHOLE["w.tar"]
    files = {
        "parts.tar.gz": gzip.compress(tar[:1000]) + gzip.compress(tar[1000:]),
        "padded.tgz": gzip.compress(tar) + bytes(100),
        "legacy.pkl": b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19." + NOISE,
        "objects.npy": saved(np.save, np.array([None, 1])),
        "raw.bin": NOISE,
        "empty.bin": b"",
        "newline.pkl": WHOLE["w.pkl"] + b"\n",
        "vocab.json": '{"a": 1}\r\n'.encode("utf-16-le"),
    }
    assert faults(tmp_path, model() | {f"m/1/{name}": data for name, data in files.items()}) == []


def with_external_weights(root, location="weights"):
    graph = graphs.model(weights=[onnx.numpy_helper.from_array(np.ones(1000), "w")])
    write(root, graphs.files(graphs.BATCHED + graphs.both("3")))
    onnx.save(graph, root / "m/1/model.onnx", save_as_external_data=True, location="weights")
    graph.graph.initializer[0].external_data[0].value = location
    write(root, {"m/1/model.onnx": graph.SerializeToString()})


def test_an_onnx_models_external_weights_must_be_as_long_as_it_says(tmp_path):
    with_external_weights(tmp_path)
    assert faults(tmp_path) == []
    said = only(faults(tmp_path, {"m/1/weights": bytes(7999)}))
    assert said.startswith("error m/1/weights: It is cut short: it has 7,999 of the 8,000 bytes")
    assert only(faults(tmp_path, {"m/1/weights": POINTER})).startswith("error m/1/weights: It is a")
    assert only(faults(tmp_path, {"m/1/weights": ""})).startswith("error m/1/weights: It is empty")


def test_they_must_be_inside_its_folder_too(tmp_path):
    with_external_weights(tmp_path, "../weights")
    assert "reads none outside its folder" in only(faults(tmp_path, {"m/weights": bytes(8000)}))


def test_an_app_with_very_many_faults_says_how_many_are_not_listed(tmp_path):
    said = app_faults(tmp_path, "open('z.pt')", {f"{n}.pt": "" for n in (*range(120), "z")})
    assert len(said) == 101 and "It has 21 more findings" in said[0]
    assert any(text.startswith("error z.pt") for text in said)
