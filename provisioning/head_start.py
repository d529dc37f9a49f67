"""Download packages and weights on the host's own Python, while the image is still on its way.

Nothing is decided here. The packages only fill pip's cache, and are then chosen and installed in
the image, under its constraints. So a wrong guess or a failure costs time and nothing else.
"""

import importlib.util
import io
import re
import secrets
import tarfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from provisioning import layout, templates
from provisioning.remote import Done, Remote
from provisioning.variables import env_file
from tritonup import images
from tritonup.repository.requirements import parse_requirement

_NVIDIAS = images.STANDARD.name.rpartition(":")[0] + ":"
_BESIDE_VLLM = frozenset({"numpy", "torch", "torchaudio", "torchvision", "transformers", "vllm"})
# Others, such as LD_LIBRARY_PATH, speak of the image's files.
_PASSED_ON = re.compile(r"PIP_.*|HF_.*|HUGGING_FACE_HUB_TOKEN|(?i:.*_proxy)")
_NEEDS_THE_IMAGE = re.compile(r"HF_(HOME|HUB_CACHE|HUB_OFFLINE|TOKEN_PATH)|HUGGINGFACE_HUB_CACHE")
_WHEEL_SECONDS = 3600
_IN_A_BUILD = "/run/tritonup-head-start"
MOUNT_IN_A_BUILD = ("--volume", f"{layout.HEAD_START}/shared:{_IN_A_BUILD}")
USE_IN_A_BUILD = (
    f"unset PIP_NO_CACHE_DIR; export PIP_CACHE_DIR={_IN_A_BUILD}/wheels\n"
    f'export PYTHONPATH="{_IN_A_BUILD}/pip${{PYTHONPATH:+:$PYTHONPATH}}"\n'
)
"""Shell text for a build. It takes the pip that filled the cache, whose format changes."""


def suits(image: str) -> bool:
    """Another image may have an index, a Hub or a token of its own, which only it can tell."""
    return image.startswith(_NVIDIAS) and importlib.util.find_spec("pip") is not None


def suits_weights(env: Mapping[str, str]) -> bool:
    """Whether the models will look for them, and for a token, in the usual places."""
    return not any(map(_NEEDS_THE_IMAGE.fullmatch, env))


def likely_backends(image: str) -> frozenset[str]:
    """Those that one of NVIDIA's images has, going by its name."""
    return (images.VLLM if "vllm" in image else images.STANDARD).backends


def begin(remote: Remote) -> None:
    """Lend the host our pip, which runs on any recent Python. Cloud images come without one."""
    spec, archive = importlib.util.find_spec("pip"), io.BytesIO()
    assert spec and spec.origin
    package = Path(spec.origin).parent
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=3) as tar:
        for path in sorted(package.rglob("*")):
            if path.is_file() and path.suffix not in (".pyc", ".exe"):
                entry = tarfile.TarInfo(path.relative_to(package.parent).as_posix())
                entry.size = path.stat().st_size
                tar.addfile(entry, io.BytesIO(path.read_bytes()))
    script = templates.script("head-start-begin.sh")
    remote.run(script, doing="prepare the downloads", stdin=archive.getvalue(), timeout=600)


def download_wheels(
    remote: Remote,
    lines: Sequence[str],
    env: Mapping[str, str],
    *,
    constraints: Iterable[str] = (),
    image_has_torch: bool = False,
) -> bool | None:
    """Fill pip's cache for `lines`. Returns whether they bring torch, or None if that is unsure."""
    parsed = {line: parse_requirement(line) for line in lines}
    plain = [
        line
        for line, requirement in parsed.items()
        if requirement
        and not requirement.url
        and not (image_has_torch and canonicalize_name(requirement.name) in _BESIDE_VLLM)
    ]
    if not plain:
        return None
    options = [line for line in lines if line.startswith("-")]
    files = {
        "run": templates.script("head-start-wheels.sh"),
        "requirements.txt": "".join(f"{line}\n" for line in plain),
        "options.txt": "\n".join(options),
        "constraints.txt": "\n".join(constraints),
    }
    # Such an image has most of what they need, and a second torch would only slow its pull.
    done = run(remote, files, {**env, **({"PIP_NO_DEPS": "1"} if image_has_torch else {})})
    if done.code or len(plain) + len(options) < len(lines):
        return None
    return bool(re.search(r"^Successfully downloaded.* torch( |$)", done.stdout, re.M))


def run(
    remote: Remote,
    files: Mapping[str, str],
    env: Mapping[str, str],
    seconds: float = _WHEEL_SECONDS,
) -> Done:
    """Run the script `run` among `files`. It reads its variables from the file `env` beside it."""
    name = secrets.token_hex(4)
    own = {
        "PYTHONPATH": "/mnt/pip",
        "HOME": "/tmp",
        "TMPDIR": f"/mnt/scratch-{name}",  # /tmp may be in memory.
        "PIP_CACHE_DIR": "/mnt/wheels",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_INPUT": "1",
    }
    passed = {key: value for key, value in env.items() if _PASSED_ON.fullmatch(key)}
    folder = f"{layout.RUN}/early-{name}"
    remote.write_folder(folder, {**files, "env": env_file(passed | own)})
    script = templates.script("head-start-run.sh", folder=folder)
    return remote.run(script, doing="download ahead of the image", timeout=seconds, check=False)
