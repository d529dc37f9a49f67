"""Real pip, on an index of tiny wheels that are named and tagged like the real ones."""

import zipfile

import pytest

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
        info = f"{name}-{version}.dist-info"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        with zipfile.ZipFile(tmp_path / f"{name}-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr(f"{name}/__init__.py", tag)
            needs = [f"Requires-Dist: {line}" for line in requires]
            wheel.writestr(f"{info}/METADATA", "\n".join([*lines, *needs, ""]))
            wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
            wheel.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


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
