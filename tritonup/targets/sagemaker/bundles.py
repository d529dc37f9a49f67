"""Install a model's requirements for the image's Python and CUDA, whatever this computer has."""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from tritonup.cache import cached_folder
from tritonup.commands import run
from tritonup.errors import DeployError
from tritonup.installed_packages import Inventory, Resolved, read_report, recorded_files
from tritonup.progress import OnProgress
from tritonup.targets.sagemaker.images import EndpointImage

_PIP = Path(__file__).with_name("foreign_pip.py")
_PIP_SETTINGS = ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "PIP_CONSTRAINT")
# Later releases on PyPI are built for CUDA 13, and would not see the GPU under an older driver.
_LAST_FOR_CUDA_12 = "torch<2.11"
_NEVER_REPLACED = ("torch", "vllm")
# What pip leaves that names this computer's paths.
_LOCAL_RECORD = re.compile(r"^(\.\./|bin/|.*\.dist-info/direct_url\.json,).*\n", re.MULTILINE)


def bundle(requirements: Iterable[str], image: EndpointImage, report: OnProgress) -> Path:
    """A folder of the packages that the image lacks, installed once for each content."""
    lines = sorted(set(requirements))
    pip_settings = [os.environ.get(name) for name in _PIP_SETTINGS]
    recipe = [lines, image.python, image.cuda, image.packages, _has_vllm(image), pip_settings]

    def build(folder: Path) -> None:
        gpu = f" and CUDA {image.cuda}" if image.cuda else ""
        report(f"Bundling the requirements for Python {image.python}{gpu}, once")
        (folder / "packages").mkdir(parents=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            resolved = _resolve_for_cuda(Path(scratch), lines, image)
            _install(folder, Path(scratch), lines, resolved, image)

    name = hashlib.sha256(json.dumps(recipe).encode()).hexdigest()[:16]
    return cached_folder(f"bundles/{name}", build) / "packages"


def _resolve_for_cuda(scratch: Path, lines: list[str], image: EndpointImage) -> Resolved:
    resolved = _resolve(scratch, lines, image)
    if image.cuda == 12 and "torch" in resolved and _needs_cuda_13(resolved):
        try:
            resolved = _resolve(scratch, [*lines, _LAST_FOR_CUDA_12], image)
        except DeployError as error:
            raise DeployError(f"{_wrong_cuda(resolved)}\nWith an older torch: {error}") from None
    if image.cuda == 12 and _needs_cuda_13(resolved):
        raise DeployError(_wrong_cuda(resolved))
    if _has_vllm(image) and (doubled := [name for name in _NEVER_REPLACED if name in resolved]):
        raise DeployError(
            f"The models require {' and '.join(doubled)}, which must not replace the image's own. "
            "List the image's versions in `imagePackages`, such as numpy==2.2.6, torch==2.8.0."
        )
    return resolved


def _install(
    folder: Path, scratch: Path, lines: list[str], resolved: Resolved, image: EndpointImage
) -> None:
    """pip installs only what no earlier bundle has."""
    inventory, target = Inventory(folder, image.python), folder / "packages"
    found = inventory.find(resolved)
    if pins := [_pin(name, item) for name, item in resolved.items() if name not in found]:
        options = [line for line in lines if line.startswith("-")]
        _pip(scratch, [*options, *pins], image, "--no-deps", "--no-compile", "--target", target)
    recorded = recorded_files(target)
    _forget_this_computer(target)
    for name in recorded.keys() & resolved.keys():
        # pip moves a wheel's data files in among the packages, after it has recorded them.
        paths = {f"packages/{p.removeprefix('../../')}": h for p, h in recorded[name].items()}
        inventory.add(resolved[name], paths)
    # Afterwards, since pip adds nothing to a folder that exists, such as the shared `nvidia`.
    for name, (other, files) in found.items():
        inventory.take(resolved[name], other, files)
    inventory.save()


def _forget_this_computer(target: Path) -> None:
    shutil.rmtree(target / "bin", ignore_errors=True)
    for record in target.glob("*.dist-info/RECORD"):
        record.write_text(_LOCAL_RECORD.sub("", record.read_text("utf-8")), "utf-8")
        record.with_name("direct_url.json").unlink(missing_ok=True)


def _resolve(scratch: Path, lines: list[str], image: EndpointImage) -> Resolved:
    """What pip would install beside the image's own packages, by name."""
    own = dict(_placeholder(scratch, pin) for pin in image.packages)
    plan = scratch / "plan.json"
    options = ("--dry-run", "--report", plan, "--target", scratch / "unused")
    _pip(scratch, [*lines, *own.values()], image, *options)
    named = read_report(plan.read_bytes())
    return {name: item for name, item in named.items() if name not in own}


def _placeholder(scratch: Path, pin: str) -> tuple[str, str]:
    """An empty wheel, which makes pip count a package as there without fetching its own needs."""
    name, _, version = pin.partition("==")
    stem = f"{canonicalize_name(name).replace('-', '_')}-{version}"
    path = scratch / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return canonicalize_name(name), path.as_uri()


def _pip(scratch: Path, lines: list[str], image: EndpointImage, *options: str | Path) -> None:
    wanted = scratch / "requirements.txt"
    wanted.write_text("\n".join(lines) + "\n", encoding="utf-8")
    glibc = 39 if image.python >= "3.12" else 35  # That of the Ubuntu which has this Python.
    platforms = [
        *(f"manylinux_2_{minor}" for minor in range(glibc, 16, -1)),
        "manylinux2014",
        "linux",
    ]
    # Through the environment, to keep them out of the message of a failure.
    env = os.environ | {"PIP_PLATFORM": " ".join(f"{name}_x86_64" for name in platforms)}
    command = [sys.executable, "-P", str(_PIP), image.python, "install", "--no-input", "--quiet"]
    wheels = [f"--python-version={image.python}", "--implementation=cp", "--only-binary=:all:"]
    try:
        run(
            [*command, *wheels, *options, "-r", wanted],
            doing=f"bundle the requirements for Python {image.python} on Linux",
            timeout=3600,
            env=env,
        )
    except DeployError as error:
        raise DeployError(
            f"{error}\nEach package needs a wheel, and must agree with what the image has "
            f"(`imagePackages`: {', '.join(image.packages) or 'nothing'}). Change the "
            "requirement, or install it in an image of your own and list it in `imagePackages`."
        ) from None


def _pin(name: str, item: Mapping[str, Any]) -> str:
    if not item.get("is_direct"):
        return f"{name}=={item['metadata']['version']}"
    source = item["download_info"]
    vcs = source.get("vcs_info")
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if vcs else source["url"]
    inner = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"{name} @ {url}{inner}"


def _has_vllm(image: EndpointImage) -> bool:
    return "vllm" in image.uri


def _needs_cuda_13(resolved: Resolved) -> list[str]:
    return [
        name
        for name, item in resolved.items()
        if name.endswith(("-cu13", "-cuda13x"))
        or (name == "cuda-toolkit" and item["metadata"]["version"].startswith("13"))
    ]


def _wrong_cuda(resolved: Resolved) -> str:
    return (
        f"The models' requirements bring CUDA 13 ({', '.join(sorted(_needs_cuda_13(resolved)))}), "
        "and the image has CUDA 12. Run `pulumi config set image 25.09`, or require older versions."
    )
