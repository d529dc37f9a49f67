"""Do what the first message says, and have the real Triton serve the result."""

import os
import re
import secrets
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from tests.support.triton import free_ports, serve, write_scale_model
from tests.support.wheels import write_wheel
from tests.tritonup.app.support import ask
from tests.tritonup.check.support.build import X_TO_Y, write
from tests.tritonup.check.support.code import (
    DROPLET,
    ENDPOINT,
    LOCAL,
    app_faults,
    caller,
    environment,
    faults,
    model,
    tarred,
)
from tests.tritonup.check.test_paths import FROM_ITS_PLACE
from tritonup.app.release import build_app
from tritonup.app.source import AppSpec
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.progress import silent
from tritonup.targets.local.environment import ensure_environment
from tritonup.targets.local.interpreter import find_interpreter
from tritonup.targets.local.server import Launch, LocalServer

pytestmark = pytest.mark.integration


def answers(root, *names, x=(3,)):
    with serve(root, names) as server, HttpClient(server.http_url) as client:
        return [client.infer(name, {"x": np.float32(x)})["y"].tolist() for name in names]


def add_line(root, said):
    line, path = re.search(r"Add the line `(.+)` to (\S+)\.$", said).groups()
    with (root / path).open("a") as requirements:
        print(line, file=requirements)


def installed(*lines):
    return ensure_environment(find_interpreter(silent), lines, silent)


def test_an_import_a_path_and_a_callee(tmp_path):
    write_scale_model(tmp_path, "double")
    write(tmp_path, caller("doubel") | model("import six", name="imports"))
    reads = "self.add = float(open('add.txt').read())"
    write(tmp_path, model(initialize=reads, each="answer = answer + self.add", name="opens"))
    every_way = "\n".join(FROM_ITS_PLACE).replace("NAME", "w.txt")
    write(tmp_path, model(initialize=every_way, name="finds"))
    write(tmp_path, {"opens/add.txt": "10", "finds/1/w.txt": "1"})

    callee, path, package = faults(tmp_path, **LOCAL)
    write(tmp_path, caller(re.search(r"Did you mean `(.+)`", callee)[1]))
    code = tmp_path / "opens/1/model.py"
    code.write_text(code.read_text().replace("'add.txt'", re.search(r"Write `(.+?)`", path)[1]))
    add_line(tmp_path, package)

    assert faults(tmp_path, **LOCAL) == []
    assert answers(tmp_path, "m", "opens", "imports", "finds") == [[6], [13], [3], [3]]


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("files", "refusal"),
    [
        (model("import pandas"), r"(?s)No module named 'pandas'.*requirements\.txt"),
        (model(initialize="open('w.txt')") | {"m/1/w.txt": "", "m/w.txt": ""}, "FileNotFound"),
        (caller("gone"), "Model 'gone' is not ready"),
        *(
            (model(config=environment()) | {"m/env.tar.gz": content}, "failed to load")
            for content in (
                tarred({"bin/activate": b""}, "w:xz"),
                tarred({"bin/activate": b"", "w": np.arange(99999).tobytes()})[:50_000],
                tarred({"env/bin/activate": b"", "env/lib/python3.11/os.py": b""}),
            )
        ),
    ],
    ids=["import", "path", "callee", "xz", "cut", "wrapped"],
)
def test_what_check_faults_does_fail(tmp_path, files, refusal):
    assert faults(tmp_path, files, **LOCAL)
    with pytest.raises(DeployError, match=refusal):
        answers(tmp_path, "m")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("stack", "runtime"), [(LOCAL, ">=1.17"), (DROPLET, "==1.23.2"), (ENDPOINT, "==1.21.0")]
)
def test_an_onnx_file_converted_as_told_loads_on_the_targets_runtime(tmp_path, stack, runtime):
    graph = onnx.parser.parse_model(
        '<ir_version: 14, opset_import: ["" : 29]> g (float[1] x) => (float[1] y) '
        "{ all = Mul(x, w) \n y = ReduceMax(all) }"
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(np.full(999, 2, "f"), "w"))
    files = {"m/config.pbtxt": f'backend: "onnxruntime"\n{X_TO_Y}', "m/1/": None}
    write(tmp_path, files | {"m/requirements.txt": f"onnxruntime{runtime}"})
    onnx.save(graph, path := tmp_path / "m/1/model.onnx", save_as_external_data=True)
    with pytest.raises(DeployError, match=r"IR version|Opset 29"):
        answers(tmp_path, "m")

    [said] = faults(tmp_path, **stack)
    exec(re.search(r"`(m = onnx\.load.+?)`", said)[1], {"onnx": onnx, "FILE": str(path)})

    assert faults(tmp_path, **stack) == []
    assert answers(tmp_path, "m") == [[6]]


SCRIPTS = """
import sys, typing, torch

library = torch.library.Library("torchvision", "DEF")  # Saving needs only the operator's schema.
library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

class Keyed(torch.nn.Module):
    def forward(self, x) -> typing.Dict[str, torch.Tensor]:
        return {"y": x * 2}

class Wrapped(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Keyed()

    def forward(self, x):
        return (self.inner(x)["y"],)

class Detects(torch.nn.Module):
    def forward(self, x):
        boxes = torch.tensor([[0.0, 0.0, 1.0, 1.0]])
        return x + torch.ops.torchvision.nms(boxes, x, 0.5).numel()

for kind in (Keyed, Wrapped, Detects):
    torch.jit.script(kind()).save(f"{sys.argv[1]}/{kind.__name__}.pt")
torch.save(Keyed().state_dict(), f"{sys.argv[1]}/Pickled.pt")
"""
# Like the real package, which needs gigabytes of CUDA, it registers its operator on import.
NMS = """
import torch

library = torch.library.Library("torchvision", "DEF")
library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
library.impl("nms", lambda boxes, scores, threshold: scores.argsort()[:1], "CPU")
"""


@pytest.fixture(scope="module")
def place_script(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("scripts"), {"make.py": SCRIPTS})
    python = installed("torch>=2.1") / "bin/python"
    subprocess.run([python, folder / "make.py", folder], check=True)

    def place(root, name):
        write(root, {"m/config.pbtxt": f'backend: "pytorch"\n{X_TO_Y}', "m/1/": None})
        shutil.copyfile(folder / f"{name}.pt", root / "m/1/model.pt")

    return place


@pytest.mark.exhaustive
def test_a_dict_of_results_wrapped_as_told(tmp_path, place_script):
    place_script(tmp_path, "Keyed")
    assert "Wrap it in a module that returns a tuple" in faults(tmp_path, **DROPLET)[0]
    place_script(tmp_path, "Wrapped")
    assert faults(tmp_path, **DROPLET) == []
    assert answers(tmp_path, "m") == [[6]]


@pytest.mark.exhaustive
def test_torchvisions_operators_once_it_is_required(tmp_path, place_script, monkeypatch):
    place_script(tmp_path, "Detects")
    with pytest.raises(DeployError, match="Add the line `torchvision`") as refusal:
        answers(tmp_path, "m")
    assert "torch.save" not in str(refusal.value)
    add_line(tmp_path, faults(tmp_path, **LOCAL)[0])
    assert faults(tmp_path, **LOCAL) == []

    wheel = write_wheel(tmp_path, "torchvision", "0.0.1", files={"torchvision/__init__.py": NMS})
    monkeypatch.setenv("PIP_FIND_LINKS", f"{os.environ.get('PIP_FIND_LINKS', '')} {wheel}")
    write(tmp_path, {"m/requirements.txt": "torchvision==0.0.1"})
    assert answers(tmp_path, "m") == [[4]]


@pytest.mark.exhaustive
def test_only_a_pickle_gets_the_advice_about_torch_save(tmp_path, place_script):
    place_script(tmp_path, "Pickled")
    with pytest.raises(DeployError, match=r"not torch\.save"):
        answers(tmp_path, "m")


APP = """
import numpy as np, einops
from pathlib import Path
from pytriton.decorators import batch
from pytriton.model_config import Tensor
from pytriton.triton import Triton

factor = float(open("factor.txt").read())
with Triton() as triton:
    x, y = (Tensor(name=name, dtype=np.float32, shape=(1,)) for name in "xy")
    triton.bind("scale", batch(lambda x: {"y": factor * x}), [x], [y])
    triton.serve()
"""


@pytest.mark.exhaustive
def test_an_apps_import_and_path(tmp_path):
    path, package = sorted(app_faults(tmp_path, APP, {"data/factor.txt": "5"}, **LOCAL))
    add_line(tmp_path, package)
    mended = APP.replace('"factor.txt"', re.search(r"Write `(.+?)`", path)[1])
    assert app_faults(tmp_path, mended, **LOCAL) == []

    server, port = LocalServer(f"test-{secrets.token_hex(6)}"), free_ports()
    try:
        server.deploy(build_app(AppSpec(tmp_path / "s.py", tmp_path)), Launch(port), silent)
        with HttpClient(f"http://127.0.0.1:{port}") as client:
            assert ask(client) == 5
    finally:
        server.stop(drain=False)
        server.destroy()


@pytest.mark.exhaustive
def test_opencv_without_its_windows(tmp_path):
    code = "answer = cv2.multiply(answer, answer).ravel()[:1]"
    write(tmp_path, model("import cv2", each=code) | {"m/requirements.txt": "opencv-python"})
    [said] = faults(tmp_path, **DROPLET)
    write(tmp_path, {"m/requirements.txt": (line := re.search(r"Write `(.+?)`", said)[1])})
    assert faults(tmp_path, **DROPLET) == []
    assert answers(tmp_path, "m") == [[9]]
    [library] = installed(line).glob("lib/*/site-packages/cv2/*.so")
    assert "libGL" not in subprocess.check_output(["ldd", library], text=True)


@pytest.mark.exhaustive
def test_requirements_in_place_of_an_environment_for_another_python(tmp_path):
    pack = tarred({"bin/activate": b"", "lib/python3.9/site-packages/six.py": b""})
    write(tmp_path, model("import six", config=environment()) | {"m/env.tar.gz": pack})
    [said] = faults(tmp_path, **LOCAL)
    assert "list its packages in requirements.txt, and remove `EXECUTION_ENV_PATH`" in said
    assert faults(tmp_path, model("import six") | {"m/requirements.txt": "six"}, **LOCAL) == []
    assert answers(tmp_path, "m") == [[3]]
