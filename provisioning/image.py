"""The container image on a host: pull it, see what is in it, and add the models' requirements."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from provisioning import layout, packages, templates
from provisioning.key_values import KeyValues
from provisioning.layers import INSTALL, Layer, Recipe, with_torch
from provisioning.packages import PinnedLayer
from provisioning.progress import StepReporter
from provisioning.remote import Remote, failure
from tritonup.app import launcher
from tritonup.backends import PORTABLE
from tritonup.errors import DeployError
from tritonup.images import engines_of
from tritonup.openai import shipping
from tritonup.repository import Release
from tritonup.retry import attempts

_PULL_SECONDS = 3600
_APT_FAILED = 100  # A status of `install-in-image.sh`.
_REFUSED = re.compile(r"manifest unknown|not found|denied|unauthorized|no space left", re.I)


@dataclass(frozen=True)
class ImageContents:
    """What an image turned out to hold."""

    name: str
    id: str
    entrypoint: str
    """A program that runs its arguments: NVIDIA's sets up CUDA first."""
    backends: frozenset[str]
    cuda: str
    pins: tuple[str, ...]
    """Its own torch, NumPy and vLLM, as pip's constraints."""
    limits_input: bool = False
    """Whether its Triton has `--http-max-input-size`, which is 64 MiB unless it is given."""

    def portable_backends(self, release: Release) -> list[str]:
        """The backends that we must add. Raises `DeployError` for one that we cannot."""
        if release.app:
            return []
        lacking = [name for name in release.backends if name not in self.backends]
        for model in release.models:
            # A portable backend runs on the Python backend.
            addable = model.backend in PORTABLE and "python" in self.backends
            if model.backend in lacking and not addable:
                raise DeployError(
                    f"`{model.name}` needs the `{model.backend}` backend, and {self.name} has only "
                    f"{', '.join(sorted(self.backends)) or 'none'}. Set `image` to one that has it."
                )
        return lacking

    def engines(self, release: Release) -> dict[str, str]:
        """What serves each model, in words."""
        return engines_of(release, self.portable_backends(release))


class _PullError(DeployError):
    """Another attempt may succeed."""


def gpu_options(gpu: bool) -> str:
    """Bash that sets the array `gpu` to the options of `docker run`."""
    return templates.script("gpu-options.sh" if gpu else "cpu-options.sh")


def pull(remote: Remote, image: str, progress: StepReporter) -> None:
    """Download the image. Docker keeps the finished layers of an attempt that fails."""
    script, doing = templates.script("pull.sh", image=image), f"pull {image}"
    with progress.step(f"Pulling {image}", phase="image"):
        for attempt in attempts(_PullError, seconds=None, most=4, pause=2, longest_pause=10):
            with attempt:
                if attempt.num > 1:
                    progress.report("The pull failed, and starts again")
                done = remote.run(script, doing=doing, timeout=_PULL_SECONDS, check=False)
                if done.code:
                    raise (DeployError if _REFUSED.search(done.stderr) else _PullError)(
                        f"{failure(doing, f'docker pull {image}', done)}\nCheck the `image` "
                        "setting. A private image needs `docker login` on the host, as root."
                    )


def probe(remote: Remote, image: str, *, needs_triton: bool = True) -> ImageContents:
    """List the image's backends and packages, since its name proves nothing."""
    script, inside = templates.script("probe.sh", image=image), templates.script("probe-image.sh")
    listing = KeyValues(
        remote.run(script, doing=f"look into {image}", stdin=inside, timeout=300).stdout
    )
    if needs_triton and "triton" not in listing.all("has"):
        raise DeployError(
            f"{image} has no /opt/tritonserver/bin/tritonserver. Set `image` to one of NVIDIA's "
            "Triton images, or to one that is built on them."
        )
    return ImageContents(
        name=image,
        id=listing.first("id"),
        entrypoint=listing.first("entrypoint") or "env",
        backends=frozenset(listing.all("backend")),
        cuda=listing.first("cuda"),
        pins=tuple(listing.all("pin")),
        limits_input="input-limit" in listing.all("has"),
    )


def check_gpu(remote: Remote, contents: ImageContents, progress: StepReporter) -> None:
    """Run `nvidia-smi` in a container that is started as Triton's will be."""
    command = (
        f'docker run --rm --network none "${{gpu[@]}}" --entrypoint nvidia-smi {contents.id} -L'
    )
    with progress.step("Checking the GPU from inside a container", quiet=True):
        doing = "use the GPU in a container"
        done = remote.run(gpu_options(True) + command, doing=doing, timeout=300, check=False)
        found = re.findall(r"^GPU \d+: (.*?)(?: \(UUID.*)?$", done.stdout, re.M)
        if done.code or not found:
            raise DeployError(
                f"{failure(doing, command, done)}\nReinstall nvidia-container-toolkit on the host, "
                "or reboot it, and run `pulumi up` again."
            )
        progress.report(f"Found {', '.join(found)}")


def with_requirements(
    remote: Remote,
    contents: ImageContents,
    requirements: Sequence[str],
    env: Mapping[str, str],
    progress: StepReporter,
    *,
    app: bool = False,
    system_packages: Sequence[str] = (),
    pinned: PinnedLayer | None = None,
    downloaded: bool = False,
    may_bring_torch: bool = True,
) -> str:
    """The name of an image that has `requirements` too. It is built once for each set of them.

    Those of an `app` go into an environment of its own. `downloaded` tells of a head start.
    """
    if not requirements and not system_packages:
        return contents.id
    lines = sorted(set(requirements))
    installer = [launcher.INSTALL.read_text(encoding="utf-8")] if app else []
    layer = Layer(remote, [contents.id, lines, _for_pip(env), *installer, *system_packages], pinned)
    if layer.exists:
        return layer.tag
    constraints = [*(() if app else contents.pins), *layer.constraints]
    recipe = Recipe(lines, constraints, env, "".join(installer), system_packages)
    with progress.step("Installing the models' requirements", phase="install"):
        base = contents.id
        if may_bring_torch and not app and not any(p.startswith("torch==") for p in contents.pins):
            base = with_torch(remote, base, recipe, progress, downloaded=downloaded)
        done = layer.build(base, recipe, downloaded=downloaded)
    if done.code == _APT_FAILED:
        raise DeployError(
            f"{failure('install the system packages', 'apt-get install', done)}\n"
            "Each line of apt.txt must name a package of the image's Ubuntu, and the host must "
            "reach Ubuntu's mirrors."
        )
    if done.code and app:
        raise DeployError(
            f"{failure(INSTALL, 'pip install -r requirements.txt', done)}\n"
            "Fix the app's requirements.txt. PyTriton needs NumPy 1, and an image with pip, "
            "Python 3.10 to 3.12 and glibc 2.35."
        )
    if done.code:
        raise DeployError(
            f"{failure(INSTALL, 'pip install -c constraints.txt -r requirements.txt', done)}\n"
            f"Fix the models' requirements.txt. The image's own {', '.join(contents.pins)} "
            "cannot be replaced: for other versions of those, set `image`."
        )
    layer.require_pinned(contents.id, packages.FOR_AN_APP if app else packages.FOR_MODELS)
    return layer.tag


def for_the_front(
    remote: Remote,
    contents: ImageContents,
    env: Mapping[str, str],
    progress: StepReporter,
    *,
    pinned: PinnedLayer | None = None,
    downloaded: bool = False,
    compiled: bool = False,
) -> str:
    """The name of an image with the OpenAI front's packages, apart from the image's own.

    To have them `compiled` takes longer than it saves at one start.
    """
    key = [contents.id, layout.FRONT_PACKAGES, shipping.REQUIREMENTS, _for_pip(env)]
    layer = Layer(remote, key, pinned)
    if layer.exists:
        return layer.tag
    apart = {"PIP_TARGET": layout.FRONT_PACKAGES, "PIP_CONSTRAINT": ""}
    apart["PIP_COMPILE"] = str(compiled).lower()
    recipe = Recipe(shipping.REQUIREMENTS, layer.constraints, {**env, **apart}, lane="build-front")
    with progress.step("Installing the OpenAI front", phase="install"):
        done = layer.build(contents.id, recipe, downloaded=downloaded)
    if done.code:
        raise DeployError(
            f"{failure('install the OpenAI front', 'pip install -r requirements.txt', done)}\n"
            "It needs an image with pip and Python 3.10 or later, and a package index. To do "
            "without it, set `openai` to false."
        )
    layer.require_pinned(contents.id, packages.FOR_THE_FRONT)
    return layer.tag


def _for_pip(env: Mapping[str, str]) -> list[tuple[str, str]]:
    return sorted((name, value) for name, value in env.items() if name.startswith("PIP_"))
