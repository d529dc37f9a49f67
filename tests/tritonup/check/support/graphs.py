"""Small ONNX models, and configs for them."""

from onnx import TensorProto, helper

from tests.tritonup.check.support.build import tensor

FLOAT = TensorProto.FLOAT
BATCHED = "max_batch_size: 8\n"


def model(shape=("batch", 3), *, inputs=(), outputs=(), weights=()):
    x, y = (helper.make_tensor_value_info(name, FLOAT, shape) for name in "xy")
    node = helper.make_node("Identity", ["x"], ["y"])
    graph = helper.make_graph([node], "g", [x, *inputs], [y, *outputs], weights)
    return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def files(config, graph=None):
    content = (graph or model()).SerializeToString()
    return {"m/config.pbtxt": f'backend: "onnxruntime"\n{config}', "m/1/model.onnx": content}


def both(dims, **options):
    return tensor("input", "x", dims, **options) + tensor("output", "y", dims)
