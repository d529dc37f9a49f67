import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.backends.served.batching import Batcher, Request

CONFIG = {"max_batch_size": 8, "input": [{"name": "x"}]}


class Doubler:
    """Spoils its input as it works, and refuses negative numbers."""

    def __init__(self):
        self.calls = []

    def __call__(self, inputs, wanted):
        self.calls.append(({name: array.tolist() for name, array in inputs.items()}, wanted))
        inputs["x"] *= 2
        if (inputs["x"] < 0).any():
            raise ValueError("negative")
        return dict.fromkeys(wanted, inputs["x"])


def request(rows, outputs=("y",)):
    return Request({"x": np.array(rows)}, outputs)


def test_a_batch_is_one_call_and_each_request_gets_its_rows_of_what_it_asked_for():
    model = Doubler()

    first, second = Batcher(CONFIG, model).run([request([[1], [2]]), request([[3]], ["z"])])

    assert model.calls == [({"x": [[1], [2], [3]]}, ["y", "z"])]
    assert {name: array.tolist() for name, array in first.items()} == {"y": [[2], [4]]}
    assert {name: array.tolist() for name, array in second.items()} == {"z": [[6]]}


@given(st.lists(st.tuples(st.integers(-2, 9), st.integers(1, 3), st.integers(1, 2)), max_size=9))
def test_only_the_bad_requests_fail_whatever_their_shapes(cases):
    requests = [request(np.full((rows, width), value)) for value, rows, width in cases]

    results = Batcher(CONFIG, Doubler()).run(requests)

    for (value, rows, width), result in zip(cases, results, strict=True):
        if value < 0:
            assert str(result) == "negative"
        else:
            assert result["y"].tolist() == [[2 * value] * width] * rows


def test_a_model_without_batching_gets_each_request_as_it_came():
    model = Doubler()
    Batcher(CONFIG | {"max_batch_size": 0}, model).run([request([1, 2]), request([3, 4])])
    assert [inputs for inputs, _ in model.calls] == [{"x": [1, 2]}, {"x": [3, 4]}]


def test_an_output_without_the_batch_dimension_is_explained():
    (error,) = Batcher(CONFIG, lambda *_: {"y": np.zeros(5)}).run([request([[1]])])
    assert "first dimension must be the batch" in str(error)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("BATCH_ELEMENT_COUNT", [3, 2]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT", [3, 5]),
        ("BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO", [0, 3, 5]),
        ("BATCH_MAX_ELEMENT_COUNT_AS_SHAPE", [0, 0, 0]),
        ("BATCH_ITEM_SHAPE", [[3], [1], [1]]),
        ("BATCH_ITEM_SHAPE_FLATTEN", [3, 1, 1]),
    ],
)
def test_ragged_inputs_are_laid_end_to_end_and_described(kind, expected):
    made = {"kind": kind, "target_name": ["at"], "source_input": ["x"], "data_type": "TYPE_INT32"}
    config = CONFIG | {
        "input": [{"name": "x", "allow_ragged_batch": True}],
        "batch_input": [made],
        "batch_output": [{"target_name": ["y"], "source_input": ["x"]}],
    }
    model = Doubler()

    results = Batcher(config, model).run([request([[1, 2, 3]]), request([[4], [5]])])

    assert model.calls == [({"x": [1, 2, 3, 4, 5], "at": expected}, ["y"])]
    assert [result["y"].tolist() for result in results] == [[[2, 4, 6]], [[8], [10]]]
