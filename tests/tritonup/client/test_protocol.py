import json

import pytest

from tritonup.client.errors import UndecodableError
from tritonup.client.protocol import decode_response


@pytest.mark.parametrize(("datatype", "data"), [("FP32", b""), ("FP32", b"12345"), ("BYTES", b"1")])
def test_a_tensor_that_cannot_be_decoded_is_not_taken_for_a_strangers_answer(datatype, data):
    output = {"name": "y", "datatype": datatype, "shape": [3]}
    output["parameters"] = {"binary_data_size": len(data)}
    head = json.dumps({"model_name": "m", "outputs": [output]}).encode()
    with pytest.raises(UndecodableError, match=rf"`y` is not the {datatype} tensor of shape \[3\]"):
        decode_response(head + data, len(head))
