"""Files against the runtime of the chosen image: ONNX, TorchScript and packed environments."""

import sysconfig

import pytest
from onnx import helper

from tests.tritonup.check.support import graphs
from tests.tritonup.check.support.build import X_TO_Y, findings, only, write, zipped
from tests.tritonup.check.support.code import (
    CLUSTER,
    DROPLET,
    ENDPOINT,
    LOCAL,
    OWN_IMAGE,
    POINTER,
    SSH,
    app_faults,
    environment,
    faults,
    model,
    tarred,
)

NVIDIAS = [DROPLET, SSH, ENDPOINT, CLUSTER]
IMAGE = "nvcr.io/nvidia/tritonserver:{}-py3"


def onnx_files(ir=8, opset=17, ml=None):
    graph = graphs.model()
    graph.ir_version, graph.opset_import[0].version = ir, opset
    graph.opset_import.append(helper.make_opsetid(*("ai.onnx.ml", ml) if ml else ("ours", 99)))
    return graphs.files(graphs.BATCHED + graphs.both("3"), graph)


@pytest.mark.parametrize(
    ("stack", "ir", "opset"),
    [
        (DROPLET, 11, 23),
        (SSH, 11, 23),
        (CLUSTER, 11, 23),
        (ENDPOINT, 10, 22),
        (LOCAL, 14, 28),
        (DROPLET | {"image": IMAGE.format("24.10")}, 10, 21),
        (ENDPOINT | {"image": "26.05"}, 13, 25),
    ],
)
def test_each_release_reads_onnx_up_to_its_own_versions(tmp_path, stack, ir, opset):
    assert faults(tmp_path, onnx_files(ir, opset, 5), **stack) == []
    for files, has, reads in (
        (onnx_files(ir=ir + 1), f"IR version {ir + 1}", f"IR version {ir}"),
        (onnx_files(opset=opset + 1), f"opset {opset + 1}", f"opset {opset}"),
        (onnx_files(ml=6), "`ai.onnx.ml` opset 6", "`ai.onnx.ml` opset 5"),
    ):
        said = only(faults(tmp_path, files, **stack))
        assert said.startswith(f"error m/1/model.onnx: It has {has}, and ONNX Runtime")
        assert f"reads up to {reads}." in said


@pytest.mark.parametrize(
    "stack",
    [{}, OWN_IMAGE, SSH | {"image": IMAGE.format("28.01")}, SSH | {"image": IMAGE.format("23.01")}],
)
def test_nothing_is_said_of_a_runtime_that_is_not_known(tmp_path, stack):
    assert faults(tmp_path, onnx_files(40, 40), **stack) == []


def test_what_loads_here_and_not_on_the_usual_gpu_image_gets_a_note(tmp_path):
    note = only(findings(tmp_path, onnx_files(ir=14), "note", **LOCAL))
    assert "the default GPU image reads up to IR version 11" in note


def test_where_pip_installs_the_runtime_the_requirements_choose_it(tmp_path):
    files = onnx_files(ir=11) | {"m/requirements.txt": "onnxruntime==1.20.1"}
    assert "ONNX Runtime 1.20 that is installed" in only(faults(tmp_path, files, **LOCAL))
    assert faults(tmp_path, **DROPLET) == []
    files = onnx_files(opset=29) | {"m/requirements.txt": "onnxruntime>1.32.9"}
    assert faults(tmp_path, files, **LOCAL) == []


def test_so_they_do_for_a_file_that_an_app_opens(tmp_path):
    files = {"w.onnx": onnx_files(ir=11)["m/1/model.onnx"], "requirements.txt": "onnxruntime<1.21"}
    code = "import onnxruntime as ort\nort.InferenceSession('w.onnx')"
    assert only(app_faults(tmp_path, code, files, **DROPLET)).startswith("error w.onnx: It has IR")


def write_script(root, arguments="x: Tensor", result="Tensor", inner=""):
    code = (
        f"class Net(Module):\n  def forward(self: __torch__.Net,\n    {arguments}) -> {result}:\n"
    )
    entries = {"data.pkl": b"\x80\x02c__torch__\nNet\n", "constants.pkl": ""}
    entries |= {"code/__torch__.py": code, "code/__torch__/inner.py": inner}
    zipped(root / "m/1/model.pt", entries)
    write(root, {"m/config.pbtxt": f'backend: "pytorch"\n{X_TO_Y}'})


@pytest.mark.parametrize(
    "signature",
    [
        {"result": "Dict[str, Tensor]"},
        {"result": "List[Tensor]"},
        {"result": "Tuple[Tensor, List[Dict[str, Tensor]]]"},
        {"result": "Tuple[Tensor, Tuple[Tensor, Tensor]]"},
        {"result": "float"},
        {"arguments": "x: Optional[Tensor]"},
        {"arguments": "x: Tensor,\n    top: int=5"},
    ],
)
def test_what_nvidias_backend_refuses_is_an_error_where_it_serves(tmp_path, signature):
    write_script(tmp_path, **signature)
    for stack in NVIDIAS:
        assert only(faults(tmp_path, **stack)).startswith("error m/1/model.pt: Its `forward`")
    for stack in ({}, LOCAL, OWN_IMAGE):
        assert only(faults(tmp_path, **stack)).startswith("warning m/1/model.pt: Its `forward`")


@pytest.mark.parametrize(
    "signature",
    [
        {"result": "Tuple[Tensor, List[str]]"},
        {"result": "Tuple[Tensor]"},
        {"result": "__torch__.Named"},
        {"result": "Optional[Tensor]"},
        {"arguments": "x: Dict[str, Tensor]"},
        {"arguments": "x: List[str]"},
    ],
)
def test_what_it_takes_is_no_fault(tmp_path, signature):
    write_script(tmp_path, **signature)
    assert faults(tmp_path, **DROPLET) == []


def test_only_the_portable_backend_needs_torchvision_installed(tmp_path):
    write_script(tmp_path, inner="return ops.torchvision.nms(x, y, 0.5)")
    assert [faults(tmp_path, **stack) for stack in ({}, *NVIDIAS)] == [[]] * 5
    said = only(faults(tmp_path, **LOCAL))
    assert said.startswith("error") and said.endswith("line `torchvision` to m/requirements.txt.")
    assert faults(tmp_path, {"m/requirements.txt": "torchvision"}, **LOCAL) == []


def test_no_backend_has_the_operators_of_other_packages(tmp_path):
    write_script(tmp_path, inner="return ops.torch_scatter.scatter_max(x, y)")
    assert "Python model that imports `torch_scatter`" in only(faults(tmp_path, **DROPLET))
    assert faults(tmp_path, **OWN_IMAGE) == []


def packed(python, top=""):
    names = ("bin/activate", "lib/python3.1/site-packages/a.py", f"lib/python{python}/os.py")
    return model(config=environment()) | {"m/env.tar.gz": tarred({top + n: b"" for n in names})}


@pytest.mark.parametrize(
    ("stack", "python"),
    [
        *((stack, "3.12") for stack in NVIDIAS),
        (ENDPOINT | {"image": "24.09"}, "3.10"),
        (LOCAL, sysconfig.get_python_version()),
    ],
)
def test_an_environment_must_be_packed_for_the_servers_python(tmp_path, stack, python):
    said = only(faults(tmp_path, packed("3.9"), **stack))
    assert said.startswith("error m/env.tar.gz: It is packed for Python 3.9, and the server has")
    assert faults(tmp_path, packed(min(python, "3.12"), "./"), **stack) == []


def test_unless_it_brings_its_own_stub_or_the_image_is_not_known(tmp_path):
    assert faults(tmp_path, packed("3.9"), **OWN_IMAGE) == []
    assert only(faults(tmp_path)).startswith("warning m/env.tar.gz: It is packed for Python 3.9")
    assert faults(tmp_path, {"m/triton_python_backend_stub": "\x7fELF"}, **DROPLET) == []


def test_an_environment_may_be_a_folder(tmp_path):
    files = model(config=environment("$$TRITON_MODEL_DIRECTORY/env/"))
    files |= {"m/env/bin/activate": "", "m/env/lib/python3.10/os.py": ""}
    assert only(faults(tmp_path, files, **DROPLET)).startswith("error m/env: It is packed for")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (POINTER, "Git LFS pointer"),
        ("", "It is empty"),
        (packed("3.12")["m/env.tar.gz"][:-20], "It is cut short"),
        (packed("3.12", "env/")["m/env.tar.gz"], "its files are inside `env/`"),
        (tarred({"bin/activate": b""}, "w:xz"), "not a tar archive that Triton can unpack"),
    ],
)
def test_an_environment_that_triton_cannot_use_is_one_error(tmp_path, content, words):
    said = only(faults(tmp_path, packed("3.12") | {"m/env.tar.gz": content}, **ENDPOINT))
    assert said.startswith("error m/env.tar.gz") and words in said
