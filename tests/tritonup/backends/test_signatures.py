import pytest

from tritonup.backends.served.onnxruntime.signature import Port, check, complete
from tritonup.backends.served.pytorch.naming import bind_inputs, positions

X, Y = Port("x", "tensor(float)", ["n", 3]), Port("y", "tensor(int64)", [None])


def named(*names):
    return {"input": [{"name": name} for name in names]}


@pytest.mark.parametrize(
    ("names", "arguments"),
    [
        (["b", "a"], "ba"),
        (["IN__1", "IN__0"], "ba"),
        (["second", "first"], "ab"),
        (["IN__1", "IN__x"], "ab"),
        (["b", "IN__0"], "ab"),
    ],
)
def test_pytorch_inputs_bind_by_argument_then_index_then_order(names, arguments):
    assert bind_inputs(named(*names), ["a", "b"]) == dict(zip(names, arguments, strict=True))


def test_pytorch_sequence_controls_bind_by_their_index():
    config = named("b") | {"sequence_batching": {"control_input": [{"name": "START__0"}]}}
    assert bind_inputs(config, ["a", "b"]) == {"b": "b", "START__0": "a"}


@pytest.mark.parametrize("names", [["IN__0", "IN__2"], ["A__0", "B__0"], ["x", "y", "z"]])
def test_pytorch_inputs_that_do_not_fit_are_refused(names):
    with pytest.raises(ValueError, match=r"do not fit forward\(a, b\)"):
        bind_inputs(named(*names), ["a", "b"])


def test_pytorch_outputs_go_by_index_only_when_all_have_one():
    assert positions(["OUT__2", "OUT__0"]) == {"OUT__2": 2, "OUT__0": 0}
    assert positions(["OUT__2", "other"]) == {"OUT__2": 0, "other": 1}


def completed(inputs, outputs, **given):
    config = {"max_batch_size": 0, "input": [], "output": []} | given
    complete(config, inputs, outputs)
    check(config, inputs, outputs)
    return config


def test_an_onnx_graph_with_free_first_dimensions_is_batched():
    assert completed([X], [Y]) == {
        "max_batch_size": 4,
        "dynamic_batching": {},
        "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [3]}],
        "output": [{"name": "y", "data_type": "TYPE_INT64", "dims": [1], "reshape": {"shape": []}}],
    }
    assert completed([X], [Y], max_batch_size=64)["max_batch_size"] == 64


def test_an_onnx_graph_with_a_fixed_first_dimension_is_not_batched():
    config = completed([X], [Port("y", "tensor(string)", [2])])
    assert (config["max_batch_size"], config["input"][0]["dims"]) == (0, [-1, 3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "z"}, "needs the input 'x'"),
        ({"data_type": "TYPE_FP64"}, "the model has TYPE_FP32"),
        ({"dims": [4]}, r"shape \[-1, 4\], with the batch"),
        ({"dims": [-1, 3]}, r"the model has \[-1, 3\]"),
    ],
)
def test_an_onnx_config_that_contradicts_its_graph_is_refused(change, message):
    config = completed([X], [Y])
    config["input"][0] |= change
    with pytest.raises(ValueError, match=message):
        check(config, [X], [Y])


def test_an_onnx_output_that_is_no_tensor_is_explained():
    with pytest.raises(ValueError, match="zipmap=False"):
        completed([X], [Port("p", "seq(map(int64,tensor(float)))", [])])
