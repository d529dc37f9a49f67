"""`check` and the real Triton must agree, in both directions."""

import shutil

import pytest

from tests.tritonup.check.support.build import ensemble, findings, python_model, step, write
from tests.tritonup.check.support.cases import FAULTS, LEGAL
from tests.tritonup.check.support.differential import compare
from tests.tritonup.check.support.graphs import BATCHED, both, files, model
from tests.tritonup.check.support.oracle import Oracle
from tritonup.repository import build_release

pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not shutil.which("cc"), reason="the empty backend needs a C compiler"),
]


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    oracle = Oracle(tmp_path_factory.mktemp("oracle"))
    yield oracle
    oracle.stop()


@pytest.mark.parametrize("name", FAULTS)
def test_triton_refuses_what_check_calls_an_error(oracle, tmp_path, name):
    assert oracle.refusal(write(tmp_path, FAULTS[name].files), python=FAULTS[name].python)


@pytest.mark.parametrize("name", LEGAL)
def test_triton_loads_what_check_lets_pass(oracle, tmp_path, name):
    assert oracle.refusal(write(tmp_path, LEGAL[name].files), python=LEGAL[name].python) is None


WIDE = [pytest.param(n * 100_000, 3000, marks=pytest.mark.exhaustive) for n in (1, 2, 3)]


@pytest.mark.parametrize(("first", "count"), [(0, 400), *WIDE])
def test_generated_repositories_and_their_mutations_get_the_same_verdict(
    oracle, tmp_path, first, count
):
    tally, disagreements = compare(oracle, tmp_path, range(first, first + count))
    assert disagreements == []
    assert tally["valid", "loaded"] > 20
    for kind in ("feature", "field", "token"):
        assert min(tally[kind, "loaded"], tally[kind, "refused"]) > 5


@pytest.mark.parametrize(
    "mess",
    [
        {"m/config.pbtxt": b'\xef\xbb\xbfbackend: "python"\r\n'},
        {".ipynb_checkpoints/notes.ipynb": "{}"},
        {"removed/1/__pycache__/model.pyc": ""},
        {"e/config.pbtxt": ensemble(step("m", {"x": "x"}, {"y": "y"}))["e/config.pbtxt"]},
        {"cafe\u0301/config.pbtxt": 'name: "caf\u00e9" backend: "python"', "cafe\u0301/1/": None},
    ],
    ids=["byte-order mark", "checkpoints", "leftover", "bare ensemble", "decomposed accent"],
)
def test_a_release_mends_what_triton_refuses(oracle, tmp_path, mess):
    root = write(tmp_path / "my modèls", python_model() | mess)
    assert oracle.refusal(root)
    build_release(root).stage(tmp_path / "staged")
    assert oracle.refusal(tmp_path / "staged") is None


@pytest.mark.parametrize(
    ("config", "shape", "loads"),
    [
        ("", ("n", 3), True),
        (BATCHED + both("3"), ("n", 3), True),
        (both("[ 1, 3 ]"), (1, 3), True),
        (BATCHED, (1, 3), False),
        (BATCHED + both("3"), (1, 3), False),
        (BATCHED + both("-1"), ("n", 3), False),
        (both("3"), ("n", 3), False),
        (both("3", data_type="TYPE_FP16"), (3,), False),
        (both("3").replace('"y"', '"z"'), (3,), False),
    ],
    ids=range(9),
)
def test_onnx_models_get_the_verdict_of_the_portable_backend(
    oracle, tmp_path, config, shape, loads
):
    write(tmp_path, files(config + "instance_group { count: 1 }", model(shape)))
    refusal = oracle.refusal(tmp_path, python=True)
    assert (not findings(tmp_path), not refusal) == (loads, loads), refusal
