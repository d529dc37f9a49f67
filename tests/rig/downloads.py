"""Wheels and model snapshots, fetched with the ordinary clients, to be served to the hosts."""

import sys
from pathlib import Path

from provisioning import public_certificate
from provisioning.front_door import code as front_door
from tests.rig.cache import cached, sh
from tritonup.openai.shipping import REQUIREMENTS as FRONT

PYTHON = "3.11"  # Debian's, in the images.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 37))]
TRITON = "nvidia-pytriton==0.7.0"
NUMPY = "numpy<2"
TORCH = (NUMPY, "torch==2.13.0", "transformers")
# What else pip finds on a host. NumPy 2 is there to break whoever lets pip upgrade the image's.
EXTRAS = ((NUMPY, "gguf", "onnxruntime", "six"), ("numpy>=2",), (TRITON,), ("llguidance",))
MODELS = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-MiniLM-L6-v2",
)
# Only slow tests ask for these, so they are fetched when a host first does.
RARE_WHEELS = ("av", "onnxruntime-gpu", "pillow")
RARE_MODELS = (
    *("cross-encoder/ms-marco-MiniLM-L6-v2", "microsoft/resnet-50", "openai/whisper-tiny"),
    "sentence-transformers/all-mpnet-base-v2",
)


def wheels(*requirements: str, dependencies=True) -> Path:
    def build(folder):
        sh(
            *(sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder),
            *("--only-binary=:all:", f"--python-version={PYTHON}"),
            *(f"--platform={platform}" for platform in PLATFORMS),
            *(() if dependencies else ("--no-deps",)),
            *requirements,
        )

    return cached("wheels", [PYTHON, requirements, dependencies], build)


def index() -> list[Path]:
    """Every wheel that the hosts' pip index offers."""
    folders = [wheels(*group) for group in (TORCH, *EXTRAS, FRONT)]
    for pinned in (front_door.pins(), public_certificate.requirements()):
        folders.append(wheels(*pinned, dependencies=False))
    return [wheel for folder in folders for wheel in folder.glob("*.whl")]


def rare(name: str) -> list[Path]:
    """The wheel of one of `RARE_WHEELS`."""
    return list(wheels(name, dependencies=False).glob("*.whl")) if name in RARE_WHEELS else []


def snapshot(model: str) -> Path:
    """A model's files, in a folder that is named for their commit."""

    def build(folder):
        from huggingface_hub import snapshot_download

        top = ["*.json", "*.txt", "model.safetensors"]
        found = Path(snapshot_download(model, allow_patterns=top, ignore_patterns=["[!0-9]*/*"]))
        # Numbered folders hold the stages of a sentence-transformers model.
        for file in filter(Path.is_file, (*found.iterdir(), *found.glob("[0-9]*/*"))):
            copy = folder / file.relative_to(found.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            sh("cp", "--dereference", "--reflink=auto", file, copy)

    return next(cached("model", [model], build).iterdir())
