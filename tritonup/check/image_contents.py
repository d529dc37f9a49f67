"""What is inside each release of NVIDIA's Triton images, as far as NVIDIA says.

The versions are from the Release Compatibility Matrix of triton-inference-server/server, and the
packages from its `build.py`. Nothing is claimed of a release outside these tables.
"""

from tritonup.check.package_names import Supply, supply_of

_LAST_KNOWN = "26.09"
# Each holds from that release until the next one here.
_PYTHON = {"23.06": "3.10", "24.11": "3.12"}
_ONNX_RUNTIME = {
    "24.04": "1.17",
    "24.05": "1.18",
    "24.09": "1.19",
    "24.12": "1.20",
    "25.03": "1.21",
    "25.05": "1.22",
    "25.08": "1.23",
    "26.02": "1.24",
    "26.07": "1.27",
    "26.08": "1.28",
    "26.09": "1.30",
}
_MODULES = {
    # NumPy, pip's tools, DALI, and what Ubuntu's own tools need.
    "23.06": "numpy pip setuptools pkg_resources distutils wheel virtualenv distlib filelock "
    "platformdirs nvidia apt blinker cryptography dbus distro gi httplib2 jwt oauthlib six "
    "pyparsing",
    # Triton's own wheels, and the packages of its OpenAI front.
    "24.01": "tritonserver tritonfrontend cupy cuda packaging",
    "24.10": "fastapi starlette pydantic pydantic_core annotated_types httpx httpcore h11 anyio "
    "sniffio idna certifi openai jiter tqdm typing_extensions click uvicorn partial_json_parser",
    "26.01": "scipy",
}


def python_of(release: str, flavour: str) -> str:
    # The image for TensorRT-LLM has a schedule of its own.
    return "" if flavour.startswith("trtllm") else _at(_PYTHON, release)


def onnx_runtime_of(release: str) -> str:
    return _at(_ONNX_RUNTIME, release)


def packages_of(release: str, flavour: str) -> Supply | None:
    if not python_of(release, flavour):
        return None
    names = " ".join(names for since, names in _MODULES.items() if since <= release)
    own = Supply(frozenset(names.split()))
    if flavour.startswith("vllm"):
        return own | supply_of(["vllm", "torchvision", "transformers", "sentencepiece"])
    return own


def _at(table: dict[str, str], release: str) -> str:
    since = max((first for first in table if first <= release <= _LAST_KNOWN), default="")
    return table.get(since, "")
