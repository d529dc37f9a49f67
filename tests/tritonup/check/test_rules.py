import pytest

from tests.support.environment import CHECKOUT
from tests.tritonup.check.support.build import (
    MODEL_PY,
    X_TO_Y,
    ensemble,
    findings,
    only,
    python_model,
    step,
    tensor,
    write,
)
from tests.tritonup.check.support.cases import FAULTS, LEGAL, adding, chain
from tritonup.check import check_repository


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_an_error_that_names_its_cause(tmp_path, name):
    errors = findings(tmp_path, FAULTS[name].files, target="local")
    assert any(FAULTS[name].says in error for error in errors), errors
    assert len(errors) <= 2, "One fault must not set off a flood."


@pytest.mark.parametrize("name", LEGAL)
def test_an_odd_but_legal_repository_has_no_error(tmp_path, name):
    assert findings(tmp_path, LEGAL[name].files, target="local") == []


@pytest.mark.parametrize(
    ("case", "says"),
    [
        (LEGAL["template in a parameter"], "config.pbtxt:4: The template `${a}`"),
        (LEGAL["key twice"], "only the last counts"),
        (LEGAL["ignored folders"], "m/02: Triton ignores this folder"),
        (LEGAL["one version absent"], "version `3`, which has no folder"),
        (LEGAL["batcher without batches"], "makes no batches"),
        (LEGAL["skipped warm-up"], "skips a warm-up"),
        (adding("instance_group { count: 500 }"), "500 instances"),
        (adding("instance_group { passive: true }"), "none takes requests"),
        (adding(tensor("input", "x")), "is listed twice"),
    ],
)
def test_what_merely_looks_unwise_is_a_warning(tmp_path, case, says):
    assert says in only(findings(tmp_path, case.files, "warning"))
    assert findings(tmp_path) == []


def test_a_batch_on_one_side_of_a_tensor_only_is_a_warning(tmp_path):
    warnings = findings(tmp_path, chain(b=X_TO_Y + "max_batch_size: 4").files, "warning")
    assert "`mid` has the shape [1] for `a`, and [-1, 1] for `b`" in warnings[0]


def test_one_pass_finds_every_mistake_of_every_model_at_its_line(tmp_path):
    config = """\
name: "other"
max_batch_size: 4
input [
  { name: "x" data_type: TYPE_FLOAT dims: [ 1 ] },
  { name: "w" data_type: TYPE_FP32
    dims: [ 0 ] },
]
output { name: "y" data_type: TYPE_FP32 dim: 1 }
dynamic_batching { preferred_batch_size: [ 8 ] }
"""
    files = python_model("a", config) | {
        "b/1/model.py": "def (",
        "b/requirements.txt": "\n./x\n-e .",
    }
    outcome = check_repository(write(tmp_path, files))
    places = [(str(f.file.relative_to(tmp_path)), f.line) for f in outcome.of("error")]
    assert places == [
        *(("a/config.pbtxt", line) for line in (2, 5, 7, 7, 9, 10)),
        ("b/1/model.py", 1),
        ("b/requirements.txt", 2),
        ("b/requirements.txt", 3),
    ]
    assert all(finding.cause and finding.fix for finding in outcome.findings)


def test_an_unreadable_member_does_not_make_its_ensemble_wrong(tmp_path):
    assert "a/config.pbtxt" in only(findings(tmp_path, chain(a="input {").files))


def test_a_backend_that_is_not_known_is_legal_and_may_complete_its_config(tmp_path):
    files = {"m/config.pbtxt": 'backend: "mine" input { name: "x" }', "m/1/": None}
    files |= ensemble(step("m", {"x": "x", "u": "x"}, {"v": "y"}))
    assert findings(tmp_path, files) == findings(tmp_path, severity="warning") == []
    assert "`mine` is unknown to tritonup" in findings(tmp_path, severity="note")[0]


@pytest.mark.parametrize(("typed", "meant"), [("onnx", "onnxruntime"), ("pyhton", "python")])
def test_a_backend_that_looks_misspelt_gets_a_suggestion(tmp_path, typed, meant):
    files = {"m/config.pbtxt": f'backend: "{typed}"', "m/1/": None}
    assert f"Did you mean `{meant}`?" in only(findings(tmp_path, files, "warning"))


@pytest.mark.parametrize("below", ["m", "m/1"])
def test_a_root_that_is_too_low_names_the_right_one(tmp_path, below):
    write(tmp_path, python_model())
    assert f"of models. Use {tmp_path} as the repository" in only(findings(tmp_path / below))


def test_a_model_is_never_run(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n{MODEL_PY}"
    assert findings(tmp_path / "models", {"m/1/model.py": trap}) == []
    assert not (tmp_path / "ran").exists()


def test_syntax_of_a_newer_python_is_no_error(tmp_path):
    assert findings(tmp_path, {"m/1/model.py": f'{MODEL_PY}\nprint(f"{{"a"}}")\n'}) == []


@pytest.mark.parametrize(
    ("path", "content"),
    [
        (".env", "A=1"),
        ("1/.env.production", "A=1"),
        ("id_ed25519", "…"),
        ("1/server.pem", "-----BEGIN " + "RSA PRIVATE KEY-----\nMIIE"),
        ("account.json", '{"private_key": "-----BEGIN ' + 'PRIVATE KEY-----\\nMIIE"}'),
    ],
)
def test_a_secret_that_the_release_would_carry_is_a_warning(tmp_path, path, content):
    warning = only(findings(tmp_path, python_model() | {f"m/{path}": content}, "warning"))
    assert warning.startswith(f"m/{path}") and "copied to the server" in warning
    assert "MIIE" not in warning


def test_what_holds_no_secret_or_stays_behind_is_no_warning(tmp_path):
    harmless = {
        ".env": "A=1",
        "m/.env.example": "A=",
        "m/ca.pem": "-----BEGIN CERTIFICATE-----\nMIIE",
        "m/1/keys.py": 'HEADER = "-----BEGIN ' + 'PRIVATE KEY-----"',
    }
    assert findings(tmp_path, python_model() | harmless, "warning") == []


def test_a_sample_request_must_name_the_models_inputs(tmp_path):
    sample = {"m/sample_request.json": '{"inputs":\n {"X": 1}}'}
    error = only(findings(tmp_path, python_model() | sample))
    assert error == "m/sample_request.json:2: The model has no input `X`. Did you mean `x`?"
    assert "no value for `x`" in only(
        findings(tmp_path, {"m/sample_request.json": '{"inputs": {}}'})
    )


def test_conflicting_pins_are_an_error_only_for_models_that_are_deployed_together(tmp_path):
    files = python_model("a") | python_model("b")
    files |= {"a/requirements.txt": "Pillow==10.0", "b/requirements.txt": "numpy\npillow>=11"}
    error = only(findings(tmp_path, files, target="local"))
    assert error.startswith("b/requirements.txt:2: `pillow>=11` conflicts with `Pillow==10.0`")
    assert findings(tmp_path, target="local", models="a") == findings(tmp_path) == []


def test_a_name_cannot_steer_the_terminal(tmp_path):
    assert "\x1b" not in only(findings(tmp_path, adding(r'name: "\033[2J"').files))


def test_the_example_models_are_clean():
    outcome = check_repository(CHECKOUT / "model_repository")
    assert "sentiment" in outcome.models
    assert outcome.findings == ()


@pytest.mark.parametrize(
    ("sample", "says"),
    [
        ('{"inputs": {"x": "n/a"}}', "`x` takes FP32 values"),
        ('{"inputs": {"x": [1, 2]}}', "has the shape [1]"),
        ('{"inputs": {"x": 1}, "outputs": {"z": 1}}', "no output `z`"),
    ],
)
def test_a_sample_request_that_could_not_prove_the_model_is_an_error(tmp_path, sample, says):
    assert says in only(findings(tmp_path, python_model() | {"m/sample_request.json": sample}))


@pytest.mark.parametrize("name", ["Config.pbtxt", "config.pbtxt.txt", "1/config.pbtxt"])
def test_a_config_that_triton_would_not_see_is_a_warning(tmp_path, name):
    files = {"m/1/model.py": MODEL_PY, f"m/{name}": X_TO_Y}
    assert only(findings(tmp_path, files, "warning")).startswith(f"m/{name}: Triton ignores")


def test_a_selected_model_one_level_down_shows_that_the_root_is_too_high(tmp_path):
    error = only(findings(tmp_path, python_model("models/m"), target="local", models="m"))
    assert "It is one level down, in models." in error
