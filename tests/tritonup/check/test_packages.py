"""What would fail a Python model's imports, once a machine had been rented."""

import pytest

from tests.tritonup.check.support.build import MODEL_PY, findings, only, python_model

LOCAL = {"target": "local"}


@pytest.mark.parametrize(
    ("one", "other", "conflict"),
    [
        ("<9", ">=10", 1),
        ("<10", "~=10.0", 1),
        ("<=10", ">10", 1),
        ("<=10", ">=10", 0),
        ("<11", ">9", 0),
    ],
)
def test_ranges_that_share_no_version_conflict(tmp_path, one, other, conflict):
    files = python_model("a") | python_model("b")
    files |= {"a/requirements.txt": f"Pillow{one}", "b/requirements.txt": f"pillow{other}"}
    errors = findings(tmp_path, files, **LOCAL)
    assert [f"conflicts with `pillow{other}`" in error for error in errors] == [True] * conflict


def test_numpy_2_is_an_error_only_for_the_local_triton(tmp_path):
    files = python_model() | {"m/requirements.txt": "six\nnumpy>=2"}
    assert only(findings(tmp_path, files, **LOCAL)).startswith("m/requirements.txt:2")
    assert findings(tmp_path, target="digitalocean") == []


@pytest.mark.parametrize(
    "path",
    ["requirements.txt", "m/Requirements.txt", "m/1/requirement.txt", "m/requirements.txt.txt"],
)
def test_a_list_that_nothing_installs_is_a_warning_until_the_model_has_its_own(tmp_path, path):
    warning = only(findings(tmp_path, python_model() | {path: "six"}, "warning"))
    assert warning.startswith(f"{path}: Nothing installs")
    assert findings(tmp_path, {"m/1/requirements.txt": "six"}, "warning") == []


def test_a_module_that_the_model_imports_must_be_valid_python_too(tmp_path):
    files = python_model() | dict.fromkeys(("m/1/lib/used.py", "m/1/unused.py"), "\ndef f(:")
    files["m/1/model.py"] = f"from lib.used import f\n{MODEL_PY}"
    assert only(findings(tmp_path, files)).startswith("m/1/lib/used.py:2: It is not valid Python")
