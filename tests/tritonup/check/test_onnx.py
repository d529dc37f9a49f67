import io

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from tests.tritonup.check.support.build import ensemble, findings, only, step, tensor
from tests.tritonup.check.support.graphs import BATCHED, FLOAT, both, files, model
from tritonup.check.onnx_graph import NotOnnx, read_graph


@pytest.mark.parametrize(
    ("config", "shape"),
    [
        ("", ("batch", 3)),
        (BATCHED, ("batch", 3)),
        (BATCHED + both("3"), (None, 3)),
        (both("[ -1, 3 ]"), ("batch", 3)),
        (both("[ 1, 3 ]"), (1, 3)),
        (both("[ 1 ]"), ()),
        (both("[ 5, 5 ]"), None),
        (BATCHED + tensor("input", "x", "[ 1, 3 ]", more="reshape { shape: 3 }"), ("batch", 3)),
        (BATCHED + tensor("input", "x", "128"), ("batch", "tokens")),
    ],
)
def test_a_config_that_fits_its_graph_passes(tmp_path, config, shape):
    assert findings(tmp_path, files(config, model(shape))) == []


@pytest.mark.parametrize(
    ("config", "says"),
    [
        (
            tensor("input", "x", "[ -1, 3 ]") + tensor("output", "Y"),
            ":3: 1/model.onnx has no output",
        ),
        (BATCHED + both("3", data_type="TYPE_INT64"), "Write `data_type: TYPE_FP32`"),
        (BATCHED + tensor("input", "x", "4"), "[-1, 4] here, with the batch"),
        (BATCHED + tensor("input", "x", "-1"), "Write `dims: [3]`"),
        (tensor("input", "x", "3"), "Write `dims: [-1, 3]`"),
    ],
)
def test_names_types_and_shapes_must_be_the_graphs(tmp_path, config, says):
    assert says in only(findings(tmp_path, files(config)))


@pytest.mark.parametrize("config", [BATCHED, BATCHED + both("3")])
def test_a_fixed_first_dimension_cannot_batch(tmp_path, config):
    error = findings(tmp_path, files(config, model((1, 3))))[0]
    assert "needs a first dimension that varies, and `x` has the shape [1, 3]" in error


def test_a_fixed_size_for_an_output_that_varies_is_a_warning(tmp_path):
    warning = only(findings(tmp_path, files(both("[ 2, 3 ]")), "warning"))
    assert "The output `y`" in warning
    assert findings(tmp_path) == []


def test_every_input_must_be_fed_unless_it_has_an_initializer(tmp_path):
    extra = [helper.make_tensor_value_info("mask", FLOAT, [1])]
    assert "needs the input `mask`" in only(
        findings(tmp_path, files(both("[ -1, 3 ]"), model(inputs=extra)))
    )
    default = [helper.make_tensor("mask", FLOAT, [1], [0.0])]
    assert findings(tmp_path, files(both("[ -1, 3 ]"), model(inputs=extra, weights=default))) == []


def test_an_output_that_is_no_tensor_cannot_be_completed(tmp_path):
    graph = model(outputs=[helper.make_tensor_sequence_value_info("scores", FLOAT, None)])
    assert "zipmap=False" in only(findings(tmp_path, files("", graph)))


def test_external_weights_must_be_there(tmp_path):
    graph = model(weights=[helper.make_tensor("w", FLOAT, [4], bytes(16), raw=True)])
    folder = tmp_path / "m/1/model.onnx"
    folder.mkdir(parents=True)
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(graph, folder / "model.onnx", **options)
    assert findings(tmp_path) == []
    (folder / "weights").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in only(findings(tmp_path))
    (folder / "weights").unlink()
    assert "`1/model.onnx/weights`, which is missing" in only(findings(tmp_path))


def test_an_ensemble_is_checked_against_the_graph_of_a_member_without_a_config(tmp_path):
    member = {"m/1/model.onnx": model().SerializeToString()}
    call = step("m", {"x": "x"}, {"y": "y"})
    assert (
        findings(tmp_path, member | ensemble(call, config="max_batch_size: 4\n" + both("3"))) == []
    )
    assert "only of 4" in only(findings(tmp_path, ensemble(call, config=BATCHED + both("3"))))
    wrong = ensemble(step("m", {"x": "x"}, {"z": "y"}), config=both("[ -1, 3 ]"))
    assert "`m` has no output `z`" in only(findings(tmp_path, wrong))


def test_a_download_that_was_cut_short_is_named(tmp_path):
    cut = {"m/1/model.onnx": model().SerializeToString()[:40]}
    assert "not an ONNX model: it is cut short" in only(findings(tmp_path, cut))


def test_weights_are_not_read():
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(data := super().read(size))
            return data

    weights = [helper.make_tensor("w", FLOAT, [2**18], bytes(2**20), raw=True)]
    stream = Counting(model(weights=weights).SerializeToString())
    assert read_graph(stream).initializers == {"w"}
    assert stream.total < 2000


@given(
    st.text(min_size=1),
    st.sampled_from([FLOAT, TensorProto.INT64, TensorProto.STRING]),
    st.none() | st.lists(st.none() | st.just("n") | st.integers(-1, 2**62), max_size=4),
)
def test_a_port_is_read_as_onnx_wrote_it(name, element, shape):
    graph = model(outputs=[helper.make_tensor_value_info(name, element, shape)])
    port = read_graph(io.BytesIO(graph.SerializeToString())).outputs[name]
    sizes = None if shape is None else tuple(s if isinstance(s, int) else -1 for s in shape)
    assert (port.element, port.shape) == (element, sizes)


@given(st.integers(0, 90), st.binary(max_size=4))
def test_damaged_bytes_give_a_graph_or_a_reason(position, noise):
    data = model().SerializeToString()
    try:
        graph = read_graph(io.BytesIO(data[:position] + noise + data[position + len(noise) :]))
    except NotOnnx as reason:
        assert str(reason)
    else:
        assert len(graph.inputs) <= 2
