"""Each kind of file, drafted and then served by the real Triton, against its own library."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from packaging.version import Version
from tritonclient.utils import triton_to_np_dtype

from tests.support.environment import CHECKOUT
from tests.support.triton import serve, write_onnx_model
from tests.tritonup.add.files.support import drafts
from tests.tritonup.add.files.support.drafts import draft, refusal
from tests.tritonup.backends.support.calls import generate, get, infer, strings, together
from tests.tritonup.backends.support.environment import python_for, run_script
from tritonup.add.files import draft_python
from tritonup.add.files.scikit import ensure_reader
from tritonup.progress import silent

pytestmark = pytest.mark.integration

SUPPORT = Path(__file__).parent / "support"
SCIKIT = Version("1.9.1")
USUAL = ["nested.pt2", "scripted.pt", "people.joblib"]
OTHERS = [
    *("own_classes.pt2", "images.pt2", "traced.pth", "searched.joblib", "categorical.pkl"),
    *("text.skops", "forest.skops", "two_targets.joblib", "network.pkl", "clusters.joblib"),
    *("wide.joblib", "unnamed.joblib"),
]
OPTIONS = {
    "scripted.pt": {
        "inputs": ["a:FP32:-1,2", "b:FP32:-1,2"],
        "outputs": ["minus:FP32:-1,2", "total:INT64:-1"],
    },
    "traced.pth": {"outputs": ["output:FP32:1,4"]},
}
LOOKUP = """(int64[n] key) => (float[n] value) <float[3] table = {10, 20, 30}> {
    value = Gather(table, key) }"""


def save(folder, names):
    """By file, a request and the answer of the library that saved it."""
    cases = {}
    if torch := [name for name in names if ".pt" in name]:
        # The environment that the tensor backends' tests need anyway.
        write_onnx_model(folder / "both/onnx")
        shutil.copytree(
            CHECKOUT / "model_repository/linear_regression_model",
            folder / "both/linear_regression_model",
        )
        python = python_for(folder / "both", ())
        cases |= run_script(python, SUPPORT / "torch_models.py", folder, *torch)
    if scikit := [name for name in names if name not in torch]:
        python = ensure_reader([f"scikit-learn=={SCIKIT}"], SCIKIT, silent)
        cases |= run_script(python, SUPPORT / "scikit_models.py", folder, *scikit)
    return cases


def serve_files(folder, names, more):
    cases, made = save(folder, names), {each.name: each for each in more}
    for name in names:
        stem, pickled = Path(name).stem, name.endswith((".joblib", ".pkl"))
        made[stem] = draft(folder / name, stem, trust_pickle=pickled, **OPTIONS.get(name, {}))
    for each in made.values():
        drafts.place(each, folder / "repository")
    assert drafts.complaints(folder / "repository") == []
    with serve(folder / "repository") as server:  # Which sends each model its sample.
        yield SimpleNamespace(server=server, cases=cases, drafts=made)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    lookup = drafts.onnx_file(folder / "a.onnx", LOOKUP, save_as_external_data=True)
    yield from serve_files(folder, USUAL, [draft(lookup, "lookup"), draft_python("mine")])


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    folder = tmp_path_factory.mktemp("others")
    drafts.gguf_file(folder / "tiny.gguf", parts=2)
    yield from serve_files(folder, OTHERS, [draft(folder / "tiny-00002-of-00002.gguf", "tiny")])


def ask(server, model, values):
    types = {each["name"]: each["datatype"] for each in get(server, model)["inputs"]}
    arrays = {k: np.array(v, triton_to_np_dtype(types[k]), ndmin=1) for k, v in values.items()}
    return infer(server, model, arrays)


def assert_equal(got, expected, file):
    """The tolerance is float32's rounding for torch, and float64's for scikit-learn."""
    assert isinstance(got, dict), got
    assert got.keys() == expected.keys()
    for name, value in expected.items():
        ours, theirs = np.ravel(got[name]), np.ravel(value)
        if theirs.dtype.kind == "f":
            tolerance = 1e-5 if ".pt" in file else 1e-12
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            assert ours.tolist() == [x.encode() if isinstance(x, str) else x for x in theirs]


def row(values, index):
    return {name: rows[index : index + 1] for name, rows in values.items()}


@pytest.mark.parametrize("file", USUAL)
def test_answers_equal_the_librarys(usual, file):
    request, answer = usual.cases[file]
    assert_equal(ask(usual.server, Path(file).stem, request), answer, file)


def test_an_onnx_model_finds_its_external_weights(usual):
    assert ask(usual.server, "lookup", {"key": [[2], [0]]}) == {"value": [[30], [10]]}


@pytest.mark.parametrize(
    ("file", "wrong", "says"),
    [
        ("people.joblib", {"city": [["Atlantis"]]}, "unknown categories ['Atlantis']"),
        ("people.joblib", {"review": [[b"\xff"]]}, "not UTF-8"),
        ("nested.pt2", {"ids": [[1, 2, 3, 4, 10]]}, "out of range for a table of 10 rows"),
        ("nested.pt2", {"ids": [[1] * 10]}, "dimension 1 of `ids` is 10, and must be at most 9"),
        ("nested.pt2", {"ids": [[1] * 2]}, "must be at least 3"),
        ("nested.pt2", {"ids": [[1] * 4]}, "must equal dimension 1 of `ids`, which is 4"),
    ],
)
def test_a_bad_request_fails_alone(usual, file, wrong, says):
    request, answer = usual.cases[file]
    requests = [row(request, n % 3) | (wrong if n == 7 else {}) for n in range(12)]
    results = together(lambda one: ask(usual.server, Path(file).stem, one), requests)
    assert says in results[7]
    for n in set(range(12)) - {7}:
        assert_equal(results[n], row(answer, n % 3), file)


def test_a_column_that_the_pipeline_imputes_may_be_left_out(usual):
    request, answer = (row(side, 1) for side in usual.cases["people.joblib"])
    assert np.isnan(request.pop("age (years)")).all()
    assert_equal(ask(usual.server, "people", request), answer, "people.joblib")


def test_a_pipeline_comes_with_its_version_its_column_types_and_its_classes(usual):
    made = usual.drafts["people"]
    assert set(made.files["requirements.txt"].split()) == {b"pandas", b"scikit-learn==1.9.1"}
    assert "`predict_proba` is in the order `low`, `medium`, `très haut`." in made.notes
    types = {each["name"]: each["datatype"] for each in get(usual.server, "people")["inputs"]}
    assert types == {"age (years)": "FP64", "member": "BOOL", "floor": "INT64"} | dict.fromkeys(
        ("city", "review"), "BYTES"
    )


def test_the_python_model_works_as_it_stands_and_fails_one_request_at_a_time(usual):
    texts = ["héllo", "x" * 10_001, b"\xff", ""]
    results = together(lambda t: infer(usual.server, "mine", {"text": strings([[t]])}), texts)
    assert [results[0], results[3]] == [{"length": [[5]]}, {"length": [[0]]}]
    assert "Send at most 10000" in results[1]
    assert "utf-8" in results[2]


@pytest.mark.exhaustive
@pytest.mark.parametrize("file", OTHERS)
def test_the_answers_of_other_kinds_equal_the_librarys(others, file):
    request, answer = others.cases[file]
    assert_equal(ask(others.server, Path(file).stem, request), answer, file)


@pytest.mark.exhaustive
def test_a_split_gguf_model_generates(others):
    assert (
        generate(others.server, "tiny", "a", max_tokens=3, temperature=0)["text_output"] == "ababab"
    )


@pytest.mark.exhaustive
def test_real_files_that_need_a_word_get_it(tmp_path):
    says = {
        "state_dict.pth": "a PyTorch checkpoint or state dict",
        "old_state_dict.pt": "a PyTorch checkpoint or state dict",
        "traced.pt": "--input input:FP32:1,3,8,8 --output output:TYPE:SHAPE",
        "unfitted.joblib": "It is not fitted",
        "scaler.joblib": "`StandardScaler`, which has no `predict`",
        "own_function.joblib": "needs `by_column` from the script",
        "own_function.skops": "needs `by_column` from the script",
    }
    save(tmp_path, [*says, "training.pt2", "untrusted.skops", "forest.joblib"])
    for name, words in says.items():
        assert words in refusal(tmp_path / name, trust_pickle=True), name
    made = draft(tmp_path / "training.pt2")
    assert "call `model.eval()`" in " ".join(made.notes)
    assert b"max_batch_size" not in made.files["config.pbtxt"]
    untrusted = tmp_path / "untrusted.skops"
    assert "`numpy.copy`, which skops does not trust" in refusal(untrusted, confirm=lambda _: False)
    assert draft(untrusted, confirm=lambda _: True).summary == "a scikit-learn regressor"
    forest = tmp_path / "forest.joblib"
    assert "no input `f`" in refusal(forest, trust_pickle=True, inputs=["f:FP32"])
    made = draft(forest, trust_pickle=True, inputs=["features:FP32"])
    assert b'"features", data_type: TYPE_FP32, dims: [ 4 ]' in made.files["config.pbtxt"]
    assert len(json.loads(made.files["sample_request.json"])["inputs"]["features"]) == 4
