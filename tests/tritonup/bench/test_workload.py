import numpy as np

from tritonup.bench.workload import Workload
from tritonup.client import Signature, TensorSpec

PROMPT, ANSWER = (TensorSpec(name, "BYTES", (1,)) for name in ("text_input", "text_output"))
SAMPLING = TensorSpec("sampling_parameters", "BYTES", (1,), optional=True)
ROWS = [{"text_input": np.array([text], dtype=object)} for text in (b"Sort: a", b"Sort: b")]


def prompts(*inputs):
    signature = Signature("model", inputs, (ANSWER,), decoupled=True)
    workload = Workload("model", signature, ROWS).afresh()
    return [workload.stream_body(number)["text_input"] for number in range(4)]


def test_the_rows_of_a_pass_begin_alike_and_those_of_the_next_pass_do_not():
    labels, texts = zip(*(text.split(" ", 1) for text in prompts(PROMPT, SAMPLING)), strict=True)
    assert texts == ("Sort: a", "Sort: b") * 2
    assert labels[0] == labels[1] != labels[2] == labels[3]


def test_each_measurement_has_prompts_of_its_own():
    assert len({prompts(PROMPT, SAMPLING)[0] for _ in range(3)}) > 1


def test_a_model_that_only_has_an_engines_tensor_names_gets_its_rows_unchanged():
    assert prompts(PROMPT) == ["Sort: a", "Sort: b"] * 2
