"""A repository with a model for each rule of the pytorch and onnxruntime backends."""

import shutil

import onnx
import onnx.parser

from tests.support.environment import CHECKOUT
from tests.tritonup.backends.support.environment import python_for, run_script

# A batch runs when it has four rows, however slowly they come. A lone request waits for 3 s.
_FOURS = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 3000000 }"


def _tensors(side, *specs):
    """Each spec is `name type dims`, and then anything else for its entry."""
    entries = ((*spec.split(" ", 3), "")[:4] for spec in specs)
    return "".join(
        f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: {dims} {rest} }}\n'
        for name, kind, dims, rest in entries
    )


def _config(inputs, outputs, rest=""):
    return _tensors("input", *inputs) + _tensors("output", *outputs) + rest


_FLAT = "reshape { shape: [] }"
_TORCH = {
    "named": _config(["b FP32 [2]", "a FP32 [2]"], ["minus FP32 [2]", "plus INT64 [2]"]),
    "indexed": _config(
        ["IN__1 FP32 [2]", "IN__0 FP32 [2]"],
        ["OUT__1 INT64 [2]", "OUT__0 FP32 [2]"],
        'default_model_filename: "traced.pt"',
    ),
    "keyed": _config(["b FP32 [2]", "a FP32 [2]"], ["minus FP32 [2]", "plus FP32 [2]"]),
    "shout": _config(
        [f"words STRING [1] {_FLAT}", f"times INT32 [1] optional: true {_FLAT}"],
        [f"loud STRING [1] {_FLAT}"],
        "max_batch_size: 4",
    ),
    "root": _config(["x FP32 [-1]"], ["y FP32 [-1]", "rows FP32 [-1]"], _FOURS),
    "versions": _config(
        ["x FP32 [1]"],
        ["y FP32 [1]"],
        "version_policy { all {} } instance_group { count: 2 kind: KIND_GPU }",
    ),
    "brain": _config(["x BF16 [2]"], ["y BF16 [2]"]),
    "started": _config(
        ["X__0 FP32 [1]"],
        ["y FP32 [1]"],
        """max_batch_size: 2 sequence_batching { control_input { name: "START__1"
           control { kind: CONTROL_SEQUENCE_START fp32_false_true: [0, 1] } } }""",
    ),
}
_ONNX = {
    # With no config.pbtxt at all.
    "bare/1/model.onnx": """(float[n, 2] a, float[n, 2] b) => (float[n, 2] minus, float[n] top) {
        minus = Sub(a, b)
        top = ReduceMax<axes=[1], keepdims=0>(a) }""",
    "lookup/1/table.onnx": """(int64[n, 1] key) => (float[n, 1] value, int64[n, 1] rows)
        <float[3] table = {10, 20, 30}> {
        value = Gather(table, key)
        size = Size(key)
        shape = Shape(key)
        rows = Expand(size, shape) }""",
    "echo/1/model.onnx/model.onnx": """(string[n] text, float x, float[1] gain)
        => (string[n] same, float[1] y, float twice) <float[1] gain = {2}> {
        same = Identity(text)
        y = Mul(x, gain)
        twice = Add(x, x) }""",
}
_ONNX_CONFIGS = {
    "lookup": f'default_model_filename: "table.onnx" {_FOURS}',
    "echo": _config(
        ["text STRING [-1]", "x FP32 [1]", "gain FP32 [1] optional: true"],
        ["same STRING [-1]", "y FP32 [1]", "twice FP32 [1]"],
    ),
}


def write(repository, scratch):
    for file, graph in _ONNX.items():
        (repository / file).parent.mkdir(parents=True)
        header = '<ir_version: 8, opset_import: ["" : 17]> model '
        onnx.save(onnx.parser.parse_model(header + graph), repository / file)
    for name, config in _ONNX_CONFIGS.items():
        (repository / name / "config.pbtxt").write_text(f'platform: "onnxruntime_onnx"\n{config}')
    linear = "linear_regression_model"
    shutil.copytree(CHECKOUT / "model_repository" / linear, repository / linear)
    python = python_for(repository, ())
    shutil.rmtree(repository / linear)
    run_script(python, "torchscript_models.py", repository)
    for name, config in _TORCH.items():
        (repository / name / "config.pbtxt").write_text(f'platform: "pytorch_libtorch"\n{config}')
