"""The portable pytorch and onnxruntime backends, in the real Triton."""

import pickle
import re
import shutil

import numpy as np
import pytest
import requests

from tests.support.triton import serve, wait_for
from tests.tritonup.backends.support import tensor_models, watching
from tests.tritonup.backends.support.calls import TIMEOUT, floats, get, infer, strings, together
from tests.tritonup.backends.support.environment import reload_model
from tritonup.errors import DeployError

pytestmark = pytest.mark.integration

A, B = floats([5, 7]), floats([1, 2])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tensor_models.write(folder, tmp_path_factory.mktemp("scratch"))
    return folder


@pytest.fixture(scope="module")
def served(repository):
    with serve(repository) as server:
        yield server


def test_torch_inputs_go_by_argument_name_and_outputs_by_order(served):
    assert infer(served, "named", {"a": A, "b": B}) == {"minus": [4, 5], "plus": [6, 9]}


def test_torch_tensors_go_by_their_index_in_a_file_of_another_name(served):
    answer = infer(served, "indexed", {"IN__0": A, "IN__1": B})
    assert answer == {"OUT__0": [4, 5], "OUT__1": [6, 9]}


def test_torch_takes_a_dict_and_returns_a_list_with_a_warning_about_nvidias_backend(served):
    assert infer(served, "keyed", {"a": A, "b": B}) == {"minus": [4, 5], "plus": [6, 9]}
    warned = re.findall(r"(\w+) runs here, but", served.log.read_text(errors="replace"))
    assert sorted(warned) == ["keyed", "shout"]


def test_torch_serves_reshaped_strings_and_an_optional_input(served):
    words = {"words": strings([["né"], ["日本"]])}
    assert infer(served, "shout", words) == {"loud": [["né!".encode()], ["日本!".encode()]]}
    thrice = infer(served, "shout", words | {"times": np.array([[3], [3]], dtype=np.int32)})
    assert thrice["loud"][0] == ["né!!!".encode()]
    assert "not UTF-8" in infer(served, "shout", {"words": strings([[b"\xff"]])})


def test_torch_serves_bfloat16(served):
    # Built by hand, since tritonclient's form for this type differs between its versions.
    def encode(values):
        return floats(values).view(np.uint16)[1::2].tobytes()

    header = (
        b'{"parameters": {"binary_data_output": true}, "inputs": [{"name": "x", "shape": [2], '
        b'"datatype": "BF16", "parameters": {"binary_data_size": 4}}]}'
    )
    response = requests.post(
        f"{served.http_url}/v2/models/brain/infer",
        data=header + encode([1.5, -3]),
        headers={"Inference-Header-Content-Length": str(len(header))},
        timeout=TIMEOUT,
    )
    assert response.content.endswith(encode([3, -6]))


def test_torch_gets_a_sequences_control_inputs(served):
    x = {"X__0": floats([[1]])}
    assert infer(served, "started", x, sequence_id=7, sequence_start=True) == {"y": [[101]]}
    assert infer(served, "started", x, sequence_id=7, sequence_end=True) == {"y": [[1]]}


def test_two_versions_serve_side_by_side_with_two_instances_each(served):
    x = {"x": floats([5])}
    answers = together(lambda v: infer(served, "versions", x, model_version=v), ["1", "2", ""] * 4)
    assert [answer["y"] for answer in answers] == [[10], [15], [15]] * 4
    instances = re.findall(r"Initialize: (versions_\w+)", served.log.read_text(errors="replace"))
    assert sorted(instances) == ["versions_0_0"] * 2 + ["versions_0_1"] * 2


def test_only_the_requested_outputs_come_back(served):
    assert infer(served, "named", {"a": A, "b": B}, ["plus"]) == {"plus": [6, 9]}
    assert infer(served, "bare", {"a": A[None], "b": B[None]}, ["top"]) == {"top": [[7]]}


def test_torch_runs_a_dynamic_batch_as_one_call(served):
    cases = [[[1]], [[4], [9]], [[16]]]
    answers = together(lambda x: infer(served, "root", {"x": floats(x)}), cases)
    assert [answer["y"] for answer in answers] == [[[1]], [[2], [3]], [[4]]]
    assert [answer["rows"][0] for answer in answers] == [[4]] * 3


def test_a_request_that_makes_torch_raise_fails_alone(served):
    bad, *good = together(lambda x: infer(served, "root", {"x": floats([[x]])}), [-1, 4, 9, 16])
    assert "no root of a negative" in bad
    assert [answer["y"] for answer in good] == [[[2]], [[3]], [[4]]]


def test_an_onnx_model_without_a_config_gets_one_from_its_graph(served):
    config = get(served, "bare/config")
    assert (config["max_batch_size"], "dynamic_batching" in config) == (4, True)
    answer = infer(served, "bare", {"a": np.stack([A, B]), "b": np.stack([B, B])})
    assert answer == {"minus": [[4, 5], [0, 0]], "top": [[7], [2]]}


def test_onnx_serves_strings_scalars_and_an_optional_input_from_a_folder(served):
    inputs = {"text": strings(["né", ""]), "x": floats([3])}
    assert infer(served, "echo", inputs) == {"same": ["né".encode(), b""], "y": [6], "twice": [6]}
    assert infer(served, "echo", inputs | {"gain": floats([10])})["y"] == [30]


def lookup(served, keys):
    return together(lambda key: infer(served, "lookup", {"key": np.array([[key]])}), keys)


def test_onnx_runs_a_dynamic_batch_as_one_call(served):
    expected = [{"value": [[value]], "rows": [[4]]} for value in (30, 10, 20, 10)]
    assert lookup(served, [2, 0, 1, 0]) == expected


def test_a_request_that_makes_onnx_raise_fails_alone(served):
    bad, *good = lookup(served, [99, 0, 1, 2])
    assert "out of data bounds" in bad
    assert [answer["value"] for answer in good] == [[[10]], [[20]], [[30]]]


def test_the_one_failure_of_a_batch_shows_in_status(served):
    before = [watching.failures(served, name) for name in ("root", "lookup")]
    together(lambda x: infer(served, "root", {"x": floats([[x]])}), [-1, 4, 9, 16])
    lookup(served, [99, 0, 1, 2])
    assert [watching.failures(served, name) - 1 for name in ("root", "lookup")] == before


def test_failures_are_still_counted_after_two_instances_reload(served):
    def series():
        text = requests.get(served.metrics_url, timeout=TIMEOUT).text
        return set(re.findall(r'returned_errors_total\{engine="(\w+)",model="lookup"', text))

    old = series()
    reload_model(served, "lookup")
    wait_for(lambda: not old & series())  # Past the old instances' end.
    assert len(old) == len(series()) == 2
    assert "out of data bounds" in lookup(served, [99, 0, 1, 2])[0]
    assert watching.failures(served, "lookup") == 1


def test_a_model_that_cannot_load_says_what_to_change(repository, tmp_path):
    for name in ("named", "echo"):
        shutil.copytree(repository / name, tmp_path / name)
    config = tmp_path / "echo/config.pbtxt"
    config.write_text(config.read_text().replace('"twice"', '"thrice"'))
    (tmp_path / "named/1/model.pt").write_bytes(pickle.dumps({"weight": 1}))

    with pytest.raises(DeployError) as raised, serve(tmp_path):
        pass

    assert "no output 'thrice'. It has ['same', 'y', 'twice']" in str(raised.value)
    assert "torch.jit.script" in str(raised.value)
