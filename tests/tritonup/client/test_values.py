import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.client import Signature, TensorSpec
from tritonup.client.protocol import server_sent_events
from tritonup.client.values import parse_value, to_json
from tritonup.errors import InferenceError


def model(*inputs):
    return Signature("m", tuple(TensorSpec(*spec) for spec in inputs), ())


@pytest.mark.parametrize(
    ("shape", "text", "expected"),
    [
        ((1, 1), "3.5", [[3.5]]),
        ((-1, 3), "[1, 2, 3]", [[1, 2, 3]]),
        ((-1, 1), "[1, 2, 3]", [[1], [2], [3]]),
        ((-1, -1), "[1, 2]", [[1, 2]]),
        ((2, 2), "[1, 2, 3, 4]", [[1, 2], [3, 4]]),
    ],
)
def test_a_value_gets_the_dimensions_that_it_leaves_out(shape, text, expected):
    tensor = parse_value(model(("x", "FP32", shape)), text)["x"]
    assert (tensor.tolist(), tensor.dtype) == (expected, np.float32)


@pytest.mark.parametrize("text", ["42", '{"a": 1}', "crème brûlée", ""])
def test_text_stays_text_for_a_text_model(text):
    assert parse_value(model(("t", "BYTES", (-1, 1))), text)["t"].tolist() == [[text.encode()]]


@pytest.mark.parametrize(
    ("datatype", "text"),
    [
        *[("INT32", "1.5"), ("UINT8", "300"), ("UINT8", "-1"), ("BOOL", "2"), ("FP16", "1e9")],
        *[("FP32", '"1"'), ("FP32", "null"), ("BF16", "1e39"), ("FP32", "[[1], [2, 3]]")],
    ],
)
def test_a_value_that_the_type_cannot_hold_is_refused(datatype, text):
    with pytest.raises(InferenceError, match=f"`x` takes {datatype} values"):
        parse_value(model(("x", datatype, (-1, -1))), text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1", "keyed by input"),
        ('{"left": 1}', "`right` is missing"),
        ('{"left": 1, "rihgt": 2}', "Did you mean `right`"),
        ('{"left": [1, 2], "right": 2}', r"shape \[1\], and the value has \[2\]"),
    ],
)
def test_a_mistake_among_several_inputs_is_named(text, message):
    with pytest.raises(InferenceError, match=message):
        parse_value(model(("left", "INT32", (1,)), ("right", "INT32", (1,))), text)


def test_outputs_become_plain_json():
    outputs = {"p": np.float32([[0.1]]), "t": np.array([b"\xc3\xa9"], object), "n": np.int64([3])}
    assert json.loads(json.dumps(to_json(outputs))) == {"p": [[0.1]], "t": ["é"], "n": [3]}


@given(st.lists(st.text()), st.integers(1, 9))
def test_a_stream_reads_the_same_however_it_is_cut(texts, size):
    events = [{"text_output": text} for text in texts]
    raw = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events).encode()
    assert list(server_sent_events(raw[i : i + size] for i in range(0, len(raw), size))) == events


def test_a_stream_needs_no_blank_lines():
    assert list(server_sent_events([b'data: {"n": 1}\ndata: {"n": 2}\n '])) == [{"n": 1}, {"n": 2}]


def test_streamed_bytes_that_are_not_utf_8_are_not_replaced_in_silence():
    with pytest.raises(InferenceError, match="over gRPC"):
        list(server_sent_events([b'data: {"y": "\xff"}\n\n']))


def test_an_error_inside_a_stream_is_raised():
    with pytest.raises(InferenceError, match="too long"):
        list(server_sent_events([b'data: {"error": "too long"}\n\n']))


def test_a_stream_that_breaks_off_is_not_taken_for_a_whole_answer():
    with pytest.raises(InferenceError, match="broke off"):
        list(server_sent_events([b'data: {"text_output": "a"}\n\ndata: {"te']))


def test_what_json_cannot_hold_is_still_told_exactly():
    outputs = {"n": np.float16([0.1, np.nan, -np.inf]), "b": np.array([b"\xff\x00"], object)}
    plain = json.loads(json.dumps(to_json(outputs), allow_nan=False))
    assert plain == {"n": [0.1, "NaN", "-Infinity"], "b": [{"b64": "/wA="}]}
    pair = parse_value(model(("t", "BYTES", (2,))), json.dumps(["a", *plain["b"]]))
    assert pair["t"].tolist() == [b"a", b"\xff\x00"]
