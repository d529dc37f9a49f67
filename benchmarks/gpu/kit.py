"""What a GPU host with no network lacks, in one file. Running it needs only the standard library.

Such a host has Python 3.12 with libpython, OpenSSL 3, and the packages of `HOST_PACKAGES`.
"""

import importlib.util
import lzma
import os
import shutil
import site
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
import venv
from collections.abc import Iterable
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
HOST_PACKAGES = (
    *("torch", "torchvision", "transformers", "PIL", "onnx", "onnxruntime", "aiohttp", "grpc"),
    *("prometheus_client", "psutil", "requests", "uvloop"),
)
# PyAV would double the kit, so speech is checked only where the host has it.
_ALONE = (
    *("nvidia-pytriton==0.7.0", "numpy==1.26.4", "ml-dtypes==0.5.4", "tritonclient", "protobuf"),
    *("python-rapidjson", "platformdirs", "gguf", "litserve", "httptools"),
)
# LitServe would also bring what uvicorn needs to reload code and to serve WebSockets.
_WITH_THEIR_NEEDS = ("mosec", "fastapi", "pyzmq", "uvicorn", "geventhttpclient", "stamina")
_NEVER_RUN = ("tests", "python_backend_stubs", "*.a", "*.pyi", "*.c", "*.h", "libpython3-*")
# Triton needs NumPy 1, and a host's builds of these need NumPy 2.
_FOR_NUMPY_2 = ("numpy", "scipy", "sklearn", "scikit_learn", "pandas", "ml_dtypes", "jax", "cv2")
_COMPRESSION = ({"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6})


def fetch_shapes(folder: Path, names: Iterable[str] = SHAPES) -> None:
    """Each model's config and tokenizer, without its weights."""
    from huggingface_hub import snapshot_download, utils

    utils.disable_progress_bars()
    for name in names:
        snapshot_download(SHAPES[name], allow_patterns=["*.json", "*.txt"], local_dir=folder / name)
        shutil.rmtree(folder / name / ".cache", ignore_errors=True)


def pack(file: Path) -> int:
    """Returns its size."""
    from benchmarks import wrk

    with tempfile.TemporaryDirectory() as scratch, file.open("wb") as out:
        packages, programs = Path(scratch, "packages"), Path(scratch, "bin")
        platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in range(5, 36)]
        platforms.append("--platform=manylinux2014_x86_64")
        options = ["--quiet", "--no-compile", "--only-binary=:all:", *platforms]
        pip = [sys.executable, "-m", "pip", "install", f"--python-version={PYTHON}", *options]
        pip += ["--target", str(packages)]
        subprocess.run([*pip, *_WITH_THEIR_NEEDS], check=True, timeout=1800)
        programs.mkdir()
        for program in (packages / "bin/mosec", wrk.from_conda()):
            shutil.copy(program, programs)
        shutil.rmtree(packages / "bin")
        subprocess.run([*pip, "--no-deps", *_ALONE], check=True, timeout=1800)
        shutil.rmtree(packages / "bin")
        triton = packages / "pytriton/tritonserver"
        stub = triton / f"python_backend_stubs/{PYTHON}/triton_python_backend_stub"
        for program in (triton / "bin/tritonserver", shutil.copy(stub, triton / "backends/python")):
            Path(program).chmod(0o755)
        fetch_shapes(Path(scratch, "shapes"))
        with (
            lzma.open(out, "wb", filters=_COMPRESSION) as compressed,
            tarfile.open(fileobj=compressed, mode="w") as archive,
        ):
            archive.add(scratch, ".", filter=_needed)
    return file.stat().st_size


def run(file: Path, folder: Path, options: list[str], seconds: int) -> int:
    """Run the command in a virtual environment of the kit's packages and the host's others."""
    _require_fit(file)
    started, environment = time.monotonic(), folder / "environment"
    with tarfile.open(file, "r|xz") as archive:
        archive.extractall(folder, filter="data")
    venv.create(environment, symlinks=True)
    hosts = [entry for each in site.getsitepackages() for entry in Path(each).glob("*")]
    usable = [entry for entry in hosts if not entry.name.startswith(_FOR_NUMPY_2)]
    _link(
        [*(folder / "packages").iterdir(), *usable],
        environment / f"lib/python{PYTHON}/site-packages",
    )
    _link((folder / "bin").iterdir(), environment / "bin")
    env = os.environ | {"HF_HUB_OFFLINE": "1", "PATH": f"{environment}/bin:{os.environ['PATH']}"}
    # Dozens of processes import torch, and only the first should have to compile it.
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    if not Path(importlib.util.find_spec("torch").cached).exists():
        env["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    left = seconds - round(time.monotonic() - started)
    command = [environment / "bin/python3", "-m", "benchmarks.gpu", "--unpacked", folder]
    with subprocess.Popen([*command, *options, f"--seconds={left}"], env=env) as child:
        try:
            return child.wait()
        finally:
            child.terminate()
            child.wait()


def _require_fit(file: Path) -> None:
    if not file.is_file() or not tarfile.is_tarfile(file):
        raise SystemExit(f"{file} is no kit. Write one with --pack, on a computer with a network.")
    if (found := sysconfig.get_python_version()) != PYTHON:
        raise SystemExit(f"The kit is for Python {PYTHON}. Run it with that, and not {found}.")
    if absent := [name for name in HOST_PACKAGES if not importlib.util.find_spec(name)]:
        raise SystemExit(f"The kit has no room for {', '.join(absent)}. Use a Python that has it.")


def _link(entries: Iterable[Path], folder: Path) -> None:
    """Of two with one name, the first wins."""
    for entry in entries:
        if not (folder / entry.name).exists():
            (folder / entry.name).symlink_to(entry)


def _needed(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if any(map(Path(entry.name).match, _NEVER_RUN)) else entry
