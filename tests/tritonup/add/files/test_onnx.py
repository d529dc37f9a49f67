import numpy as np
import onnx
import pytest
from onnx import helper

from tests.tritonup.add.files.support.drafts import (
    checked,
    dims,
    draft,
    onnx_file,
    onnx_model,
    refusal,
    sample_shapes,
)

WEIGHTED = "(float[n, 2] x) => (float[n, 2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
EXTERNAL = {"save_as_external_data": True, "location": "net.data"}


def identity(tmp_path, given, result=None):
    graph = f"(float{given} x) => (float{result or given} y) {{ y = Identity(x) }}"
    return onnx_file(tmp_path / "net.onnx", graph)


@pytest.mark.parametrize(
    ("given", "result", "batch", "item"),
    [
        ("[n, 3]", None, 32, [3]),
        ("[?, 3]", None, 32, [3]),
        ("[n]", None, 32, [1]),
        ("[n, 3]", "[unk__7, 3]", 32, [3]),
        ("[1, 3]", None, 0, [1, 3]),
        ("", None, 0, [1]),
        ("[n, 3]", "[boxes, 3]", 0, [-1, 3]),
        ("[n, n]", None, 0, [-1, -1]),
    ],
)
def test_only_a_shared_first_dimension_that_varies_is_a_batch(tmp_path, given, result, batch, item):
    config = checked(draft(identity(tmp_path, given, result)), tmp_path)
    assert (config.max_batch_size, dims(config.input)) == (batch, {"x": item})
    assert config.HasField("dynamic_batching") == bool(batch)


def test_the_batch_size_can_be_chosen_where_the_model_allows_it(tmp_path):
    config = checked(draft(identity(tmp_path, "[n, 3]"), max_batch_size=0), tmp_path)
    assert (config.max_batch_size, dims(config.input)) == (0, {"x": [-1, 3]})
    doubtful = identity(tmp_path, "[n, 3]", "[m, 3]")
    assert "`--max-batch-size 32`" in draft(doubtful).notes[0]
    assert checked(draft(doubtful, max_batch_size=8), tmp_path).max_batch_size == 8
    assert "cannot apply" in refusal(identity(tmp_path, "[1, 3]"), max_batch_size=8)


@pytest.mark.parametrize(
    ("given", "shape"),
    [
        ("[batch, channels, height, width]", [1, 3, 224, 224]),
        ("[?, ?, ?, 3]", [1, 224, 224, 3]),
        ("[batch, tokens]", [1, 32]),
        ("[batch, audio_samples]", [1, 16000]),
    ],
)
def test_the_sample_has_likely_sizes_and_says_so(tmp_path, given, shape):
    made = draft(identity(tmp_path, given))
    assert sample_shapes(made) == {"x": shape}
    assert f"`x` {shape}" in made.notes[-1]


def test_a_stated_size_holds_for_every_input_that_shares_its_name(tmp_path):
    graph = "(float[n, t] a, float[n, t] b) => (float[n, t] y) { y = Add(a, b) }"
    made = draft(onnx_file(tmp_path / "net.onnx", graph), inputs=["b:FP32:-1,7"])
    assert sample_shapes(made) == {"a": [1, 7], "b": [1, 7]}
    assert dims(checked(made, tmp_path).input) == {"a": [-1], "b": [7]}


def test_a_sample_that_check_could_not_read_is_left_out(tmp_path):
    made = draft(identity(tmp_path, "[1, 3, 100000, 100000]"))
    assert "sample_request.json" not in made.files
    assert dims(checked(made, tmp_path).input) == {"x": [1, 3, 100000, 100000]}


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ("x:INT64:-1,3", "`x` is FP32 [-1, 3]"),
        ("x:FP32:-1,4", "`x` is FP32 [-1, 3]"),
        ("z:FP32:-1,3", "has no input `z`. It has `x`."),
    ],
)
def test_an_option_cannot_contradict_the_graph(tmp_path, option, says):
    assert says in refusal(identity(tmp_path, "[n, 3]"), inputs=[option])


def test_a_shape_that_the_graph_lacks_is_asked_for(tmp_path):
    path = identity(tmp_path, "[n, 3]", "[]")
    assert "`--output y:FP32:" in refusal(path)
    assert dims(checked(draft(path, outputs=["y:FP32:-1,3"]), tmp_path).output) == {"y": [3]}


def test_an_output_that_is_no_tensor_is_left_out_and_names_stay_text(tmp_path):
    model, name = onnx_model(WEIGHTED), 'é "x":0\\'
    model.graph.input[0].name = name
    model.graph.output.append(helper.make_tensor_sequence_value_info("maps", 1, None))
    made = draft(onnx_file(tmp_path / "net.onnx", model))
    config = checked(made, tmp_path)
    assert (dims(config.input), dims(config.output)) == ({name: [2]}, {"y": [2]})
    assert "`maps`" in made.notes[-1]


def test_the_external_files_of_constants_and_subgraphs_come_along(tmp_path):
    model = onnx_model("""(float[2] x, bool c) => (float[2] y) { y = If(c) <
        then_branch = a() => (float[2] p) { p = Constant<value = float[2] {1, 2}>() },
        else_branch = b() => (float[2] q) { q = Identity(x) } > }""")
    constant = model.graph.node[0].attribute[0].g.node[0].attribute[0].t
    constant.CopyFrom(onnx.numpy_helper.from_array(np.ones(2, np.float32), "inner"))
    path = onnx_file(tmp_path / "net.onnx", model, convert_attribute=True, **EXTERNAL)
    assert draft(path).files["1/net.data"] == tmp_path / "net.data"


@pytest.mark.parametrize(
    ("damage", "says"),
    [
        (lambda path: path.unlink(), "net.data, which is missing"),
        (lambda path: path.write_bytes(b"1234"), "it has 4 of 8 bytes"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "lfs pull"),
    ],
)
def test_external_weights_must_be_whole(tmp_path, damage, says):
    path = onnx_file(tmp_path / "net.onnx", WEIGHTED, **EXTERNAL)
    damage(tmp_path / "net.data")
    assert says in refusal(path)


def test_external_weights_cannot_lead_out_of_the_folder(tmp_path):
    path = onnx_file(tmp_path / "net.onnx", WEIGHTED, **EXTERNAL)
    path.write_bytes(path.read_bytes().replace(b"net.data", b"../.data"))
    assert "cannot lie beside model.onnx" in refusal(path)
