"""Files and options that are not what they should be."""

import random
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.environment import CHECKOUT
from tests.tritonup.add.files.support import archives
from tests.tritonup.add.files.support.drafts import checked, draft, gguf_file, onnx_file, refusal
from tests.tritonup.add.files.test_onnx import WEIGHTED
from tests.tritonup.add.files.test_scikit_files import model
from tritonup.add.draft import AddError
from tritonup.add.files import SUFFIXES, draft_python
from tritonup.add.files.options import Stated, parse_options
from tritonup.errors import TritonupError

LINEAR = CHECKOUT / "model_repository/linear_regression_model/1/model.pt"
WRITERS = {
    "m.onnx": lambda path: onnx_file(path, WEIGHTED),
    "m.pt": lambda path: path.write_bytes(LINEAR.read_bytes()),
    "m.pt2": lambda path: archives.exported(path, ["b", 3], ["b"]),
    "m.gguf": gguf_file,
    "m.joblib": model,
}


def stated(text):
    return parse_options([text], [], [], None).inputs[0]


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "a web page"),
        (b'\x40\0\0\0\0\0\0\0{"w":{}}', "add their folder"),
    ],
)
def test_a_file_is_known_by_its_content(tmp_path, content, says):
    for suffix in SUFFIXES:
        (path := tmp_path / f"m{suffix}").write_bytes(content)
        assert says in refusal(path)


def test_a_missing_file_is_named(tmp_path):
    assert f"Cannot read {tmp_path}/m.onnx: No such file" in refusal(tmp_path / "m.onnx")


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_says_so(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("name", WRITERS)
def test_no_damage_gives_a_traceback(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    sound, chance, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(150):
        content = bytearray(sound)
        for _ in range(chance.randint(1, 3)):
            content[chance.randrange(min(len(sound), 4000))] = chance.randrange(256)
        path.write_bytes(content)
        try:
            draft(path, confirm=lambda _: False)
        except TritonupError:
            refused += 1
    assert refused > 20


@pytest.mark.parametrize(
    "text", ["in:0:FP32:-1,3", "in:0:float32:[-1, 3]", " in:0:TYPE_FP32:(-1,3) "]
)
def test_a_tensor_can_be_typed_in_the_usual_ways(text):
    assert stated(text) == Stated("in:0", "TYPE_FP32", (-1, 3))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"inputs": ["x"]}, "is not NAME:TYPE:SHAPE"),
        ({"inputs": ["x:REAL:1"]}, "unknown type `REAL`"),
        ({"outputs": ["y:FP32:1x3"]}, "commas between them"),
        ({"outputs": ["y:FP32:0"]}, "commas between them"),
        ({"inputs": ["x:FP32:1", "x:FP32:2"]}, "names `x` twice"),
        ({"requirements": ["--index-url x"]}, "takes one package"),
        ({"max_batch_size": -1}, "must be from 0"),
    ],
)
def test_a_wrong_option_is_explained(options, says):
    assert says in refusal(LINEAR, **options)


@given(st.lists(st.sampled_from(["x", ":", "FP32", ",", "-1", "0", "7", "[", " ", "\n", "é"])))
def test_any_text_is_a_usable_tensor_or_an_error(words):
    with suppress(AddError):
        tensor = stated(f"x:FP32:{''.join(words)}")
        assert tensor.name.isprintable()
        assert all(size == -1 or size > 0 for size in tensor.shape or ())


def test_the_python_model_passes_check(tmp_path):
    assert checked(draft_python("mine"), tmp_path).backend == "python"
