"""What a failed load says, from the real Triton."""

import re

import pytest

from tests.support.triton import serve
from tests.tritonup.check.support.build import PYTHON, X_TO_Y, write
from tests.tritonup.test_triton_log import ENGINE, LOGGER, NO_ROOM, trace
from tritonup.errors import DeployError

pytestmark = pytest.mark.integration

CLASS = "class TritonPythonModel:\n def execute(self, requests): ...\n"
LAZY = "try: raise RuntimeError('no operator é')\nexcept Exception as e: raise ImportError from e"
MODELS = {
    "imports": f"import lazy\n{CLASS}",
    "starts": f"{CLASS} def initialize(self, args):\n  try: args['key']\n  except KeyError: 1 / 0",
    "completes": f"{CLASS} @staticmethod\n def auto_complete_config(config):\n"
    "  raise ValueError('no config') from OSError('no file')",
    "engine": f"{CLASS} def initialize(self, args):\n"
    f"  print({''.join(trace(ENGINE + LOGGER, NO_ROOM))!r}, flush=True)\n"
    "  raise RuntimeError('Engine core initialization failed. See root cause above.')",
}


def test_each_model_that_fails_to_load_shows_its_first_cause(tmp_path):
    for name, code in MODELS.items():
        write(tmp_path / name, {"config.pbtxt": PYTHON + X_TO_Y, "1/model.py": code})
    write(tmp_path, {"imports/1/lazy.py": LAZY})
    with pytest.raises(DeployError) as raised, serve(tmp_path):
        pass
    said = str(raised.value)
    assert re.search(r"'imports'.*\n  Caused by RuntimeError: no operator é \(.*lazy.py:1\)", said)
    assert re.search(r"'starts'.*ZeroDivisionError.*\n  While handling KeyError: 'key'", said)
    assert re.search(r"'completes'.*ValueError: no config\n  Caused by OSError: no file", said)
    assert f"vLLM's engine failed with:\n  {NO_ROOM}" in said
    assert "model.py(5): initialize" in said
    assert "importlib" not in said and "tritonup_causes" not in said


@pytest.mark.exhaustive
def test_of_many_models_that_fail_to_load_each_is_named(tmp_path):
    for number in range(7):
        files = {"config.pbtxt": PYTHON + X_TO_Y, "1/model.py": f"import absent{number}\n{CLASS}"}
        write(tmp_path / f"model{number}", files)
    with pytest.raises(DeployError) as raised, serve(tmp_path):
        pass
    said = str(raised.value)
    assert set(re.findall(r"model(\d)", said)) == set("0123456")
    assert "2 more errors" in said
    assert re.search(r"provides `absent\d` to requirements.txt", said)
