"""Real pip, on an index of tiny wheels that are named and tagged like the real ones."""

import shutil

import pytest

from tests.support.wheels import use_only, write_wheel
from tritonup.errors import DeployError
from tritonup.progress import silent
from tritonup.settings import parse_settings
from tritonup.targets.sagemaker.bundles import bundle
from tritonup.targets.sagemaker.images import choose_image

pytestmark = pytest.mark.integration
VLLM = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton:25.09-vllm-python-py3"
LINUX = "manylinux_2_28_x86_64"
WHEELS = [
    ("numpy", "2.3.0", "py3-none-any", []),
    ("torch", "2.13.0", "py3-none-any", ["nvidia-cudnn-cu13; platform_system == 'Linux'"]),
    ("torch", "2.10.0", "py3-none-any", ["nvidia-cudnn-cu12; platform_system == 'Linux'"]),
    ("nvidia_cudnn_cu12", "9.0", "py3-none-any", []),
    ("nvidia_cudnn_cu13", "9.0", "py3-none-any", []),
    ("fast", "1.0", f"cp310-cp310-{LINUX}", ["numpy", "backport; python_version < '3.11'"]),
    ("fast", "1.0", f"cp311-cp311-{LINUX}", ["numpy"]),
    ("fast", "1.0", "cp310-cp310-macosx_11_0_arm64", ["numpy"]),
    ("backport", "1.0", "py3-none-any", []),
    ("adapters", "1.0", "py3-none-any", ["torch>=2"]),
]


@pytest.fixture(autouse=True)
def _index(tmp_path, monkeypatch):
    for name, version, tag, requires in WHEELS:
        files = {f"{name}/__init__.py": tag, f"nvidia/{name}.so": version}
        write_wheel(tmp_path, name, version, requires=requires, files=files, tag=tag)
    use_only(tmp_path, monkeypatch)


def bundled(*requirements, report=silent, **settings):
    image = choose_image(parse_settings({"target": "sagemaker", **settings}), "us-east-1")
    return bundle(requirements, image, report)


def names(folder):
    return sorted(path.stem for path in folder.glob("*.dist-info"))


def test_wheels_and_markers_are_those_of_the_image_whose_numpy_stays(tmp_path):
    said = []

    folder = bundled("fast", image="24.09", report=said.append)

    assert names(folder) == ["backport-1.0", "fast-1.0"]
    assert (folder / "fast/__init__.py").read_text() == f"cp310-cp310-{LINUX}"
    assert not (folder / "bin").exists()  # Its scripts would name this computer's Python.
    record = (folder / "fast-1.0.dist-info/RECORD").read_text()
    assert "fast/__init__.py" in record and "bin/" not in record
    assert bundled("fast", image="24.09", report=said.append) == folder
    assert said == ["Bundling the requirements for Python 3.10 and CUDA 12, once"]


def test_torch_is_the_latest_that_was_built_for_the_images_cuda():
    assert names(bundled("torch")) == ["nvidia_cudnn_cu12-9.0", "torch-2.10.0"]
    assert names(bundled("torch", image="25.09")) == ["nvidia_cudnn_cu13-9.0", "torch-2.13.0"]


def test_a_changed_requirement_shares_torch_and_equals_a_fresh_bundle(tmp_path):
    def contents(folder):
        files = filter(lambda path: path.is_file(), folder.rglob("*"))
        return {p.relative_to(folder): (p.read_bytes(), p.stat().st_mode) for p in files}

    first = bundled("torch", "backport", image="25.09")
    before = contents(first)

    second = bundled("adapters", image="25.09")

    assert names(second) == ["adapters-1.0", "nvidia_cudnn_cu13-9.0", "torch-2.13.0"]
    assert (second / "torch/__init__.py").samefile(first / "torch/__init__.py")
    assert contents(first) == before
    shared = contents(second)
    shutil.rmtree(tmp_path / "cache")
    assert contents(bundled("adapters", image="25.09")) == shared


def test_an_images_own_torch_is_not_bundled_nor_what_it_needs():
    folder = bundled("adapters", image=VLLM, imagePackages="numpy==2.2.6, torch==2.9.0a0+nv25")

    assert names(folder) == ["adapters-1.0"]


@pytest.mark.parametrize(
    ("requirement", "settings", "said"),
    [
        ("torch==2.13.0", {}, r"bring CUDA 13 \(nvidia-cudnn-cu13\).*set image 25\.09"),
        ("numpy>=2", {}, r"(?s)numpy>=2.*`imagePackages`: numpy==1\.26\.4"),
        ("fast", {}, r"(?s)for Python 3\.12 on Linux.*needs a wheel"),
        ("adapters", {"image": VLLM}, "must not replace the image's own"),
    ],
)
def test_requirements_that_do_not_suit_the_image_are_refused(requirement, settings, said):
    with pytest.raises(DeployError, match=said):
        bundled(requirement, **settings)
