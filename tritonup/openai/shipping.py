"""What a server needs to run the front: `python -m tritonup.openai`, in a folder of `files()`."""

import hashlib
from pathlib import Path, PurePosixPath

REQUIREMENTS = (
    "aiohttp>=3.10,<4",
    "huggingface-hub>=0.30",
    "jinja2>=3.1.6",
    "numpy>=1.26",
    "prometheus-client>=0.21",
    "pydantic>=2.9,<3",
    "requests>=2.32",
    "tokenizers>=0.21,<1",
    "tritonclient[grpc]>=2.60",
)

_ROOT = Path(__file__).parents[1]
_BORROWED = (
    *("errors", "web_pages"),
    *("client/chat", "client/chat_files", "client/chat_gguf", "client/signature"),
    "backends/served/engine/stages",
    *(f"backends/served/vllm/gguf_{part}" for part in ("files", "header", "tokenizer")),
)
_STAY_BEHIND = ("__init__", "adapter", "relay", "shipping")


def files() -> dict[str, bytes]:
    """By path, each starting with `tritonup/`."""
    own = [path for path in (_ROOT / "openai").rglob("*.py") if path.stem not in _STAY_BEHIND]
    found = {}
    for source in (*own, *(_ROOT / f"{name}.py" for name in _BORROWED)):
        path = PurePosixPath("tritonup", source.relative_to(_ROOT).as_posix())
        # As text, since line ends differ between checkouts.
        found[str(path)] = source.read_text(encoding="utf-8").encode()
        # The packages' own files import much that stays behind.
        found |= {f"{folder}/__init__.py": b"" for folder in path.parents[:-1]}
    return dict(sorted(found.items()))


def digest() -> str:
    """Changes whenever a running front must be replaced."""
    total = hashlib.sha256("\n".join(REQUIREMENTS).encode())
    for path, content in files().items():
        total.update(f"\0{path}\0{len(content)}\0".encode() + content)
    return total.hexdigest()
