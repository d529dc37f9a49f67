"""Python models that compute one number from their input, and that not every input suits."""

from tests.tritonup.check.support.build import python_model, tensor

_CODE = """\
import json, os, time
import numpy as np
import triton_python_backend_utils as pb
{top}

class TritonPythonModel:
    def execute(self, requests):
        x = pb.get_input_tensor_by_name(requests[0], "x").as_numpy()
        y = {formula}
        return [pb.InferenceResponse([pb.Tensor("y", np.float32([y]))])]
"""


def computing(name, formula="x[0]", dims="[ 1 ]", data_type="TYPE_FP32", *, top=""):
    """`top` is on line 4 of its code, and `formula` on line 9."""
    config = tensor("input", "x", dims, data_type) + tensor("output", "y")
    code = _CODE.format(top=top, formula=formula)
    return python_model(name, config) | {f"{name}/1/model.py": code}


JSON_TEXT = computing("json_text", 'json.loads(x[0])["n"]', data_type="TYPE_STRING")
PICKY = (
    computing("image", 'len(x) if x[0] == 0x89 else int("no PNG")', "[ -1 ]", "TYPE_UINT8")
    | JSON_TEXT
    | computing("top_eight", "np.sort(x)[-8]", "[ -1 ]")
)
