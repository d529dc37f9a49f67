"""What a GPU host with no network lacks, in one file. This needs only the standard library.

Such a host has Python 3.12 with libpython, torch, transformers, Pillow, ONNX and its Runtime.
"""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
from pathlib import Path

PYTHON = "3.12"
SHAPES = {
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
    "embedding-mpnet": "sentence-transformers/all-mpnet-base-v2",
    "reranking": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "text-classification": "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "image-classification": "microsoft/resnet-50",
    "speech-to-text": "openai/whisper-tiny",
    "vllm": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
# PyAV would double the kit, so speech is checked only where the host has it.
_PACKAGES = (
    *("nvidia-pytriton==0.7.0", "numpy==1.26.4", "ml-dtypes==0.5.4", "tritonclient"),
    *("grpcio", "protobuf", "python-rapidjson", "platformdirs", "gguf"),
)
_NEVER_RUN = ("tests", "python_backend_stubs", "*.a", "*.pyi", "libpython3-*")
# Triton needs NumPy 1, and a host's builds of these need NumPy 2.
_FOR_NUMPY_2 = ("numpy", "scipy", "sklearn", "scikit_learn", "pandas", "ml_dtypes", "jax", "cv2")


def fetch_shapes(folder: Path) -> None:
    """Each model's config and tokenizer, without its weights."""
    from huggingface_hub import snapshot_download

    for name, model in SHAPES.items():
        snapshot_download(model, allow_patterns=["*.json", "*.txt"], local_dir=folder / name)
        shutil.rmtree(folder / name / ".cache", ignore_errors=True)


def pack(file: Path) -> int:
    """Returns its size."""
    with tempfile.TemporaryDirectory() as scratch:
        packages = Path(scratch, "packages")
        platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 27, 28, 34, 35)]
        options = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:", *platforms]
        pip = [sys.executable, "-m", "pip", "install", f"--python-version={PYTHON}", *options]
        subprocess.run([*pip, "--target", packages, *_PACKAGES], check=True, timeout=1800)
        triton = packages / "pytriton/tritonserver"
        stub = triton / f"python_backend_stubs/{PYTHON}/triton_python_backend_stub"
        for program in (triton / "bin/tritonserver", shutil.copy(stub, triton / "backends/python")):
            Path(program).chmod(0o755)
        fetch_shapes(Path(scratch, "shapes"))
        with tarfile.open(file, "w:xz", preset=3) as archive:
            archive.add(scratch, ".", filter=_needed)
    return file.stat().st_size


def run(file: Path, folder: Path, options: list[str]) -> int:
    """Run the checks in a virtual environment of the kit's packages and the host's others."""
    if (found := sysconfig.get_python_version()) != PYTHON:
        raise SystemExit(f"The kit is for Python {PYTHON}. Run it with that, and not {found}.")
    with tarfile.open(file) as archive:
        archive.extractall(folder, filter="data")
    venv.create(folder / "environment", symlinks=True)
    packages = folder / f"environment/lib/python{PYTHON}/site-packages"
    hosts = [entry for each in site.getsitepackages() for entry in Path(each).glob("*")]
    usable = [entry for entry in hosts if not entry.name.startswith(_FOR_NUMPY_2)]
    for entry in [*(folder / "packages").iterdir(), *usable]:
        if not (packages / entry.name).exists():
            (packages / entry.name).symlink_to(entry)
    command = [folder / "environment/bin/python3", "-m", "benchmarks.gpu", "--unpacked", folder]
    env = os.environ | {"HF_HUB_OFFLINE": "1"}
    return subprocess.run([*command, *options], env=env, check=False).returncode


def _needed(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if any(map(Path(entry.name).match, _NEVER_RUN)) else entry
