"""Imports that the server cannot satisfy, and all those that only look so."""

import pytest

from tests.tritonup.check.support.build import findings, only, write
from tests.tritonup.check.support.code import (
    DROPLET,
    ENDPOINT,
    EVERY_TARGET,
    LOCAL,
    OWN_IMAGE,
    app_faults,
    environment,
    faults,
    model,
    tarred,
)


@pytest.mark.parametrize("stack", [{}, *EVERY_TARGET])
def test_an_unlisted_import_is_a_warning_that_names_its_line(tmp_path, stack):
    said = only(faults(tmp_path, model("import pandas"), **stack))
    assert said.startswith("warning m/1/model.py:1: It imports `pandas`")
    assert said.endswith("Add the line `pandas` to m/requirements.txt.")
    assert faults(tmp_path, {"m/requirements.txt": "Pandas>=2"}, **stack) == []


@pytest.mark.parametrize("stack", [{}, *(one for one in EVERY_TARGET if one is not ENDPOINT)])
def test_so_it_is_in_an_app_which_has_pytritons_packages(tmp_path, stack):
    said = only(app_faults(tmp_path, "import numpy, zmq, tritonclient.http, torch", **stack))
    assert said.startswith("warning s.py:1: It imports `torch`")
    assert said.endswith("Add the line `torch` to requirements.txt.")


@pytest.mark.parametrize(
    ("code", "line"),
    [
        ("import cv2", "opencv-python-headless"),
        ("from PIL import Image", "pillow"),
        ("from sklearn.svm import SVC", "scikit-learn"),
        ("from google.protobuf import message", "protobuf"),
        ("import sentence_transformers as st", "sentence-transformers"),
    ],
)
def test_the_line_is_the_packages_name_and_it_settles_the_warning(tmp_path, code, line):
    assert f"the line `{line}` to" in only(faults(tmp_path, model(code)))
    assert faults(tmp_path, {"m/requirements.txt": line}) == []


def test_no_name_is_guessed_for_an_unknown_module(tmp_path):
    files = model("import our_helpers") | {"m/requirements.txt": "torch"}
    assert "Add the line" not in only(faults(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "place"),
    [
        (model(initialize="import pandas"), "m/1/model.py:9"),
        (model(each="import pandas"), "m/1/model.py:15"),
        (model("def load():\n    import pandas", "load()"), "m/1/model.py:2"),
        (model("try:\n    import pandas\nexcept ImportError:\n    raise"), "m/1/model.py:2"),
        (model("import helper") | {"m/1/helper.py": "import pandas"}, "m/1/helper.py:1"),
        (model("from . import helper") | {"m/1/helper.py": "import pandas"}, "m/1/helper.py:1"),
        (model("from lib.a import b") | {"m/lib/a.py": "import pandas"}, "m/lib/a.py:1"),
        (
            model("import net", "self.net = net.Net()", "self.net.run()")
            | {"m/1/net.py": "class Net:\n    def run(self):\n        import pandas"},
            "m/1/net.py:3",
        ),
        (model("import pandas") | {"m/requirements.txt": "torch\npillow"}, "m/1/model.py:1"),
    ],
)
def test_an_import_is_found_wherever_it_surely_runs(tmp_path, files, place):
    assert only(faults(tmp_path, files)).startswith(f"warning {place}: It imports `pandas`")


@pytest.mark.parametrize(
    "files",
    [
        model("try:\n    import pandas\nexcept ImportError:\n    pandas = None"),
        model("try:\n    import json\nexcept ImportError:\n    import pandas"),
        model("import contextlib\nwith contextlib.suppress(ImportError):\n    import pandas"),
        model("import typing\nif typing.TYPE_CHECKING:\n    import pandas"),
        model("import sys\nif sys.platform == 'darwin':\n    import pandas"),
        model("if __name__ == '__main__':\n    import pandas"),
        model("def train():\n    import pandas"),
        model("def rows():\n    import pandas\n    yield 1", "rows()"),
        model("def load():\n    import pandas", "args and load()"),
        model("def load():\n    import pandas", "try:\n    load()\nexcept Exception:\n    pass"),
        model(initialize="if not args:\n    return\nimport pandas"),
        model(initialize="for each in []:\n    import pandas"),
        model() | {"m/1/train.py": "import pandas", "m/export.py": "import torch"},
        model("import pandas") | {"m/1/pandas/__init__.py": ""},
        model("import fast") | {"m/1/fast.cpython-312-x86_64-linux-gnu.so": "\x7fELF"},
        model("from . import VALUE") | {"m/1/__init__.py": "VALUE = 1"},
        model("import sys\nsys.path.append(HERE)\nimport net") | {"m/1/src/net.py": ""},
        model("import os\nos.system('pip install pandas')\nimport pandas"),
        model("import tokenizers, yaml, tqdm") | {"m/requirements.txt": "transformers"},
        model("import scipy, joblib") | {"m/requirements.txt": "scikit_learn==1.5.0"},
        model("import pandas") | {"m/requirements.txt": "a-package-that-may-bring-it"},
        model("import torch") | {"m/requirements.txt": "transformers[torch]"},
        model("import pandas") | {"m/requirements.txt": "git+https://example.com/ours.git"},
        model("import pandas") | {"m/requirements.txt": "-r more.txt", "m/more.txt": "pandas"},
        model("from __future__ import annotations\nimport numpy, json, cgi"),
        model("import pandas", config=environment())
        | {"m/env.tar.gz": tarred({"bin/activate": b"", "lib/python3.12/os.py": b""})},
    ],
)
def test_an_import_that_may_work_or_never_runs_is_no_fault(tmp_path, files):
    assert faults(tmp_path, files, **DROPLET) == []


def test_beside_a_package_that_is_not_known_a_popular_one_gets_a_note(tmp_path):
    files = model("import torch, yaml, other") | {"m/requirements.txt": "not-known-here"}
    assert "Add the line `torch`" in only(findings(tmp_path, files, "note"))
    assert len(faults(tmp_path, {"m/requirements.txt": "soundfile"})) == 2


def test_only_the_served_version_counts(tmp_path):
    files = model("import pandas") | {"m/2/model.py": model()["m/1/model.py"]}
    assert faults(tmp_path, files) == []


def test_a_script_runs_its_main_part_and_what_it_binds(tmp_path):
    code = (
        "import lib\ndef infer():\n    import torch\ndef unused():\n    import scipy\n"
        "if __name__ == '__main__':\n    import pandas\n    triton.bind(NAME, infer_func=infer)"
    )
    said = app_faults(tmp_path, code, {"lib.py": "if __name__ == '__main__':\n    import cv2"})
    assert [text.split("`")[1] for text in said] == ["torch", "pandas"]


def test_each_image_has_packages_of_its_own(tmp_path):
    write(tmp_path, model("import fastapi, torch"))
    vllm = DROPLET | {"image": "nvcr.io/nvidia/tritonserver:25.11-vllm-python-py3"}
    lacking = {
        name: [text.split("`")[1] for text in faults(tmp_path, **stack)]
        for name, stack in {
            "local": LOCAL,
            "usual": DROPLET,
            "older": ENDPOINT | {"image": "24.05"},
            "added to": ENDPOINT | {"imagePackages": "numpy==1.26.4, torch==2.8.0"},
            "vllm": vllm,
            "unknown": OWN_IMAGE,
        }.items()
    }
    assert lacking == {
        "local": ["fastapi", "torch"],
        "usual": ["torch"],
        "older": ["fastapi", "torch"],
        "added to": [],
        "vllm": [],
        "unknown": [],
    }


def test_another_models_requirement_serves_only_where_they_are_deployed_together(tmp_path):
    files = model("import pandas") | model(name="other") | {"other/requirements.txt": "pandas"}
    assert faults(tmp_path, files, **DROPLET) == []
    assert "relies on another model's" in only(findings(tmp_path, None, "note", **LOCAL))
    assert "`pandas`" in only(faults(tmp_path, **DROPLET, models="m"))
    assert "`pandas`" in only(faults(tmp_path, **ENDPOINT))


def test_the_standard_library_is_that_of_the_servers_python(tmp_path):
    write(tmp_path, model("import imp, tomllib"))
    assert "`imp`, which the server's Python 3.12" in only(faults(tmp_path, **DROPLET))
    assert "`tomllib`" in only(faults(tmp_path, **ENDPOINT, image="24.05"))


@pytest.mark.parametrize(
    ("code", "more", "words"),
    [
        ("import common", {"common.py": ""}, "outside the folder that is deployed. Copy it"),
        ("import helper", {"m/1/Helper.py": ""}, "Did you mean `Helper`?"),
        ("import net", {"m/1/src/net.py": ""}, "`1/src/net` is not on Python's path"),
        ("from .helper import run", {}, "from `.helper`, and there is no such module"),
    ],
)
def test_own_code_that_is_not_found_is_explained(tmp_path, code, more, words):
    assert words in only(faults(tmp_path, model(code) | more))


def test_a_module_that_an_app_excludes_or_cannot_parse_is_named(tmp_path):
    files = {"lib.py": "", "broken.py": "\ndef f(:"}
    said = app_faults(tmp_path, "import lib, broken", files, **LOCAL, appExclude="lib.py")
    assert said[0].startswith("error broken.py:2: It is not valid Python")
    assert said[1].endswith("Take it out of `appExclude`.")
