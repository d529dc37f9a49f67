"""What `check` says of the request that the proof will send."""

import json
import re

import pytest

from tests.tritonup.check.support.build import (
    ensemble,
    findings,
    only,
    python_model,
    step,
    tensor,
    write,
)
from tests.tritonup.check.support.cases import DECOUPLED
from tests.tritonup.check.support.picky import computing
from tritonup.app.source import AppSpec
from tritonup.check.run import check_script
from tritonup.settings import parse_settings

Y = tensor("output", "y")
TEXT = tensor("input", "x", data_type="TYPE_STRING") + Y
SCRIPT = """\
from pytriton.triton import Triton
INPUTS = [Tensor(name="text", dtype=bytes, shape=(1,))]
with Triton() as triton:
    triton.bind("words", f, INPUTS, outputs=[])
    triton.bind(model_name="sums", inputs=[Tensor((-1,), np.int64)])
    triton.bind(model_name="fixed", inputs=[Tensor((2,), np.int8), Tensor((1,), bytes, "o", True)])
    triton.bind(model_name="unknown", inputs=inputs_of(model))
"""


def sample(name="m", **inputs):
    return {f"{name}/sample_request.json": json.dumps({"inputs": inputs})}


@pytest.mark.parametrize(
    ("inputs", "blank"),
    [
        (TEXT, {"x": "YOUR TEXT"}),
        (tensor("input", "x", "[ -1 ]") + Y, {"x": [1.0]}),
        (tensor("input", "x", "[ -1, 2 ]", "TYPE_INT64") + Y + "max_batch_size: 4", {"x": [1, 1]}),
        (
            TEXT + tensor("input", "on", "[ 2, 1 ]", "TYPE_BOOL"),
            {"x": "YOUR TEXT", "on": [[True]] * 2},
        ),
    ],
)
def test_the_sample_that_the_warning_prints_ends_the_warning(tmp_path, inputs, blank):
    said = only(findings(tmp_path, python_model(config=inputs), "warning"))
    printed, file = re.search(r"has no sample_request.json.* Save (.*) as (\S+),", said).groups()
    assert json.loads(printed) == {"inputs": blank}
    assert findings(tmp_path, {file: printed}) == []
    assert findings(tmp_path, {file: printed.replace("YOUR TEXT", "real")}, "warning") == []


def test_a_large_tensor_is_asked_for_as_a_file(tmp_path):
    config = tensor("input", "a/b", "[ 3, 224, -1 ]") + Y
    assert '{"a/b": {"file": "a_b.npy"}}' in only(
        findings(tmp_path, python_model(config=config), "warning")
    )


def test_a_row_of_bytes_is_asked_for_as_an_image(tmp_path):
    given = python_model(config=tensor("input", "x", "[ -1 ]", "TYPE_UINT8") + Y)
    assert '{"x": {"file": "photo.jpg"}}' in only(findings(tmp_path, given, "warning"))
    filled = sample(x={"file": "photo.jpg"}) | {"m/photo.jpg": b"\xff\xd8"}
    assert findings(tmp_path, filled) + findings(tmp_path, None, "warning") == []


def test_a_blank_that_was_not_filled_in_is_a_warning(tmp_path):
    given = python_model(config=TEXT) | sample(x="YOUR TEXT")
    assert "still has the blank" in only(findings(tmp_path, given, "warning"))


@pytest.mark.parametrize(
    "given",
    [
        python_model(config=tensor("input", "x", "[ 3 ]") + Y + "max_batch_size: 8"),
        python_model(config=tensor("input", "x", "[ -1 ]", more="optional: true") + Y),
        python_model(config=tensor("input", "x", "[ -1 ]") + Y)
        | ensemble(step("m", {"x": "x"}, {"y": "y"})),
        {"m/config.pbtxt": 'backend: "vllm"', "m/1/model.json": '{"model": "a/b"}'},
        python_model(config=TEXT.replace('"x"', '"text"').replace('"y"', '"embedding"')),
    ],
    ids=["fixed sizes", "optional", "member", "language model", "embedding model"],
)
def test_a_model_that_the_made_up_request_suits_needs_no_sample(tmp_path, given):
    assert findings(tmp_path, given, "warning") == []


def test_a_waiver_takes_the_place_of_the_warning_and_is_itself_one(tmp_path):
    given = python_model(config=TEXT) | python_model("wrong") | sample("wrong", x="text")
    stack = {"target": "local", "skipProof": "m, wrong"}
    assert findings(tmp_path, given, **stack) == []
    said = findings(tmp_path, None, "warning", **stack)
    assert [text for text in said if "waives the test request of `m`, `wrong`" in text]
    assert not [text for text in said if "has no sample" in text]


def test_a_waiver_of_a_model_that_is_not_served_is_an_error(tmp_path):
    said = findings(tmp_path, python_model("colour"), target="local", skipProof="color")
    assert "Did you mean `colour`?" in only(said)


def test_an_image_for_a_tensor_of_floats_is_refused_with_the_way_out(tmp_path):
    given = python_model() | sample(x={"file": "cat.jpg"}) | {"m/cat.jpg": b"\xff\xd8"}
    assert "as a .npy file" in only(findings(tmp_path, given))


@pytest.mark.parametrize(
    "given",
    [
        python_model(config=tensor("input", "x", data_type="TYPE_FP16") + Y + DECOUPLED),
        python_model(config=TEXT + DECOUPLED) | sample(x={"b64": "/9g="}),
    ],
)
def test_a_stream_that_no_sample_can_reach_is_told_to_waive_its_test(tmp_path, given):
    assert "Name the model in the setting `skipProof`" in only(findings(tmp_path, given, "warning"))


def test_a_python_model_that_reads_inputs_needs_a_config_that_lists_them(tmp_path):
    code = {"m/1/model.py": computing("m")["m/1/model.py"]}
    assert "no config that lists any" in only(findings(tmp_path, code, "warning"))


def test_findings_that_are_too_many_to_list_are_counted(tmp_path):
    nameless = "input { data_type: TYPE_FP32 dims: 1 }\n" * 230
    said = findings(tmp_path, python_model(config=nameless))
    assert (len(said), "It has 30 more errors" in said[0]) == (201, True)
    strangers = sample("s", x=1, **{f"n{number}": 1 for number in range(23)})
    said = findings(tmp_path, python_model("s") | strangers, target="local", models="s")
    assert (len(said), "It has 3 more errors" in said[0]) == (21, True)


def warnings_of(folder, files, **stack):
    script = write(folder, {"server.py": SCRIPT, **files}) / "server.py"
    settings = parse_settings({"target": "local", "app": str(script), **stack})
    found = check_script(AppSpec(script, folder), settings).of("warning")
    return [str(finding).replace(f"{folder}/", "") for finding in found]


def test_each_bound_model_of_a_script_that_needs_a_sample_is_named(tmp_path):
    words, sums = warnings_of(tmp_path, {})
    assert words.startswith("server.py:4: `words` has no sample_request.json")
    assert 'Save {"inputs": {"text": "YOUR TEXT"}} as samples/words/sample_request.json' in words
    assert 'Save {"inputs": {"INPUT_1": [1]}} as samples/sums/sample_request.json' in sums
    said = warnings_of(tmp_path, sample("samples/words", text="a"), skipProof="sums")
    assert "waives the test request of `sums`" in only(said)


def test_a_script_s_samples_are_held_against_what_it_binds(tmp_path):
    given = sample("samples/words", txt="a") | sample("samples/sum", INPUT_1=[1])
    said = " ".join(warnings_of(tmp_path, given))
    assert "no value for `text`" in said
    assert "Did you mean `sums`?" in said
