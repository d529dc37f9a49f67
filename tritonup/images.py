"""NVIDIA's Triton images: which one serves which backends, and what it needs of a host."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from tritonup.backends import PORTABLE
from tritonup.errors import RepositoryError, suggest
from tritonup.repository import Release

_NVIDIA_TAG = re.compile(r"tritonserver:(\d\d)\.(\d\d)\b")
OWN_ENGINES = {"python": "Triton's Python backend", "ensemble": "Triton's ensemble scheduler"}
_GB = 10**9
# CUDA's major version: (the first Triton release built on it, the oldest driver that runs it).
_CUDA = {13: ((25, 8), 580), 12: ((23, 1), 525), 11: ((20, 6), 450)}


@dataclass(frozen=True)
class Image:
    """An image, and the backends that NVIDIA builds into it."""

    name: str
    backends: frozenset[str]


STANDARD = Image(
    "nvcr.io/nvidia/tritonserver:25.11-py3",
    frozenset({"dali", "fil", "onnxruntime", "openvino", "python", "pytorch", "tensorrt"}),
)
VLLM = Image("nvcr.io/nvidia/tritonserver:25.11-vllm-python-py3", frozenset({"python", "vllm"}))


def image_for(backends: Iterable[str], *, gpu: bool = True) -> Image:
    """The image for models of these backends. Portable backends fill in what it lacks."""
    needed = set(backends)
    # NVIDIA's build of vLLM needs a GPU, and the portable backend does not.
    image = VLLM if gpu and "vllm" in needed else STANDARD
    known = STANDARD.backends | VLLM.backends | set(PORTABLE)
    if "tensorflow" in needed:
        raise RepositoryError(
            "NVIDIA's images have had no `tensorflow` backend since 25.03. Convert the model to "
            "ONNX, or set `image` to nvcr.io/nvidia/tritonserver:25.02-py3."
        )
    if unknown := sorted(needed - known):
        raise RepositoryError(
            f"Neither default image has the backend `{unknown[0]}`.{suggest(unknown[0], known)} "
            "Set `image` to one that has it."
        )
    if lacking := sorted(needed - image.backends - set(PORTABLE)):
        raise RepositoryError(
            f"No NVIDIA image has both `vllm` and `{lacking[0]}`. Serve those models from two "
            "stacks, or set `image` to one that you built with both."
        )
    return image


def engines_of(release: Release, portable: Iterable[str]) -> dict[str, str]:
    """What serves each model, in words, where the backends `portable` fill in."""
    known = OWN_ENGINES | {name: PORTABLE[name].engine for name in portable}
    return {
        model.name: known.get(model.backend, f"The image's own {model.backend} backend")
        for model in release.models
    }


def least_driver(image: str) -> int | None:
    """The oldest driver branch that runs an image, if its name tells."""
    if not (tag := _NVIDIA_TAG.search(image)):
        return None
    release = (int(tag[1]), int(tag[2]))
    return next((driver for first, driver in _CUDA.values() if release >= first), None)


def least_driver_for_cuda(version: str) -> int | None:
    """The oldest driver branch that runs a CUDA version, such as `13.0.2`."""
    major = version.partition(".")[0]
    return _CUDA[int(major)][1] if major.isdecimal() and int(major) in _CUDA else None


def disk_bytes(image: str) -> int:
    """The room that a pull needs, for the download and the unpacked layers together."""
    return (40 if _NVIDIA_TAG.search(image) else 10) * _GB
