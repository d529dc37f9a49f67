import ast
import subprocess
import sys

import pytest

from tritonup import backends


@pytest.mark.parametrize("name", backends.PORTABLE)
def test_an_installed_backend_is_whole_and_suits_python_3_10(name, tmp_path):
    backends.install(name, tmp_path)

    assert (tmp_path / name / "model.py").is_file()
    for path in (tmp_path / name).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.ImportFrom) and node.level and node.module:
                assert (path.parents[node.level - 1] / f"{node.module}.py").is_file()
            elif isinstance(node, ast.ImportFrom) and node.module:
                assert node.module.split(".")[0] != "tritonup"


def test_the_digest_follows_the_set_of_backends_and_not_their_order():
    assert backends.digest(["vllm", "pytorch"]) == backends.digest(["pytorch", "vllm", "vllm"])
    assert backends.digest(["vllm"]) != backends.digest(["pytorch"])


def test_only_onnx_runtime_needs_another_package_for_a_gpu():
    extra = {r for b in backends.PORTABLE.values() for r in b.gpu_requirements}
    extra -= {r for b in backends.PORTABLE.values() for r in b.requirements}
    assert [line.split(">")[0] for line in extra] == ["onnxruntime-gpu"]


def test_an_unknown_backend_is_refused_with_the_choices(tmp_path):
    with pytest.raises(ValueError, match=r"'tensorrt'.*onnxruntime"):
        backends.install("tensorrt", tmp_path)


def test_the_registry_imports_nothing_heavy():
    code = "import sys, tritonup.backends; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
