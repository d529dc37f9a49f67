"""Portable backends: Python stand-ins for the backends that a Triton build lacks.

Triton loads `<backend directory>/<name>/model.py` as the backend `<name>`. The code under `served/`
runs inside Triton, where tritonup is not installed, so this module only ever reads it as files.
"""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

__all__ = ["PORTABLE", "PortableBackend", "digest", "files", "install"]

_SOURCE = Path(__file__).parent / "served"


@dataclass(frozen=True)
class PortableBackend:
    """A backend that tritonup can supply."""

    name: str
    engine: str
    """What serves the model, in words for the user."""
    requirements: tuple[str, ...]
    """Lower bounds only, because images bring their own torch and NumPy."""
    package: str = ""
    """Its folder in `served/`, if that is not its name."""

    @property
    def gpu_requirements(self) -> tuple[str, ...]:
        """What to install instead where there is a GPU: ONNX Runtime has a package for each."""
        return tuple(line.replace("onnxruntime", "onnxruntime-gpu") for line in self.requirements)


PORTABLE: Mapping[str, PortableBackend] = MappingProxyType(
    {
        backend.name: backend
        for backend in (
            PortableBackend("pytorch", "PyTorch (portable)", ("numpy", "torch>=2.1")),
            PortableBackend(
                "onnxruntime", "ONNX Runtime (portable)", ("numpy", "onnxruntime>=1.17")
            ),
            PortableBackend(
                "vllm",
                "Transformers with continuous batching (portable)",
                (
                    *("gguf>=0.17", "huggingface-hub", "llguidance>=1.9", "numpy"),
                    *("torch>=2.5", "transformers>=5"),
                ),
            ),
            # Each of its tasks needs other packages, which the model's requirements.txt lists.
            PortableBackend("tritonup", "tritonup's engine", ("numpy",), package="engine"),
        )
    }
)


def install(name: str, backends_dir: Path) -> None:
    """Write the backend to `backends_dir/name`, leaving any other file there alone."""
    for relative, content in files(name).items():
        target = backends_dir / name / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)


def digest(names: Iterable[str]) -> str:
    """Hash what `install` writes for these backends, in whatever order they are named."""
    total = hashlib.sha256()
    for name in sorted(set(names)):
        for relative, content in files(name).items():
            total.update(f"{name}/{relative}\0{len(content)}\0".encode() + content)
    return total.hexdigest()


def files(name: str) -> dict[str, bytes]:
    """The backend's files: `model.py`, and a package of its own code and the shared code."""
    if name not in PORTABLE:
        raise ValueError(f"There is no portable backend {name!r}. Choose from {list(PORTABLE)}.")
    package = PORTABLE[name].package or name
    sources = [*_SOURCE.glob("*.py"), *(_SOURCE / package).glob("*.py")]
    # As text, since line ends differ between checkouts.
    texts = {
        f"tritonup_served/{path.relative_to(_SOURCE).as_posix()}": path.read_text(encoding="utf-8")
        for path in sorted(sources)
    }
    entry = (Path(__file__).parent / "model.py.in").read_text(encoding="utf-8")
    texts["model.py"] = entry.replace("@NAME@", package)
    return {relative: text.encode() for relative, text in texts.items()}
