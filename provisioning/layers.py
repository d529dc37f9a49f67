"""Run pip in a container, and keep the result as an image."""

import hashlib
import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from provisioning import head_start, layout, packages, templates
from provisioning.packages import PinnedLayer
from provisioning.progress import StepReporter
from provisioning.remote import Done, Remote
from provisioning.torch_layer import plan_torch_layer
from provisioning.variables import env_file
from tritonup.errors import DeployError
from tritonup.installed_packages import read_report
from tritonup.repository.findings import quoted

INSTALL = "install the models' requirements"
_BUILD_SECONDS = 3600
_INSTALL_APP = (
    f"exec sh /run/tritonup/install.sh {layout.APP_ENVIRONMENT} /run/tritonup/requirements.txt\n"
)


@dataclass(frozen=True)
class Recipe:
    """What pip is given."""

    lines: Sequence[str]
    constraints: Sequence[str]
    env: Mapping[str, str]
    app_installer: str = ""
    system_packages: Sequence[str] = ()
    lane: str = "build"
    """The builds of one lane take turns."""

    def files(self, *, downloaded: bool) -> dict[str, str]:
        """Those that the build's container sees."""
        files = {
            "requirements.txt": "\n".join(self.lines),
            "constraints.txt": "\n".join(self.constraints),
            "env": env_file(self.env) + (head_start.USE_IN_A_BUILD if downloaded else ""),
        }
        if self.system_packages:
            files["env"] += templates.script("install-in-image.sh", packages=self.system_packages)
        if self.app_installer:
            # The build's shell reads `env` first, and so never gets to its own pip.
            files["install.sh"] = self.app_installer.replace(" --no-cache-dir", "")
            files["requirements.txt"] += "\n--constraint constraints.txt"
            files["env"] += _INSTALL_APP
        return files


class Layer:
    """An image that is named for `key`, which is all that decides its content."""

    def __init__(self, remote: Remote, key: Sequence[object], pinned: PinnedLayer | None) -> None:
        self._remote, self._pinned = remote, pinned
        self.constraints = pinned.constraints if pinned else []
        self.tag = _tag(key)
        found = _id_of(remote, self.tag)
        if pinned and found != pinned.id:  # The index may have moved since that one was built.
            self.tag = _tag([*key, sorted(pinned.packages.items())])
            found = _id_of(remote, self.tag)
        self.exists = bool(found)

    def build(self, base: str, recipe: Recipe, *, downloaded: bool) -> Done:
        """After a failure with the pip of a head start, the image's own has the last word."""
        done = _build(self._remote, base, self.tag, recipe, downloaded)
        return (
            _build(self._remote, base, self.tag, recipe, False)
            if done.code and downloaded
            else done
        )

    def require_pinned(self, image: str, python: Sequence[str]) -> None:
        """Constraints hold versions, but not what a URL leads to."""
        if not self._pinned:
            return
        found = packages.added(self._remote, image, self.tag, python)
        if names := self._pinned.differences(found):
            self._remote.run(f"docker rmi {self.tag}", doing="remove an image")
            raise DeployError(
                f"pip no longer gets the {quoted(names)} with which the release was proven. In "
                "requirements.txt, name a URL whose content stays, such as a commit's, and run "
                "`pulumi up`."
            )


def with_torch(
    remote: Remote, image: str, recipe: Recipe, progress: StepReporter, *, downloaded: bool
) -> str:
    """The image to build `recipe` on: one that has its torch, if it brings one.

    After a failure that is the plain image, whose build then meets the cause and tells it.
    """
    recipe = replace(recipe, system_packages=())
    done = _run_pip(remote, "resolve.sh", recipe, downloaded, base=image)
    layer = None if done.code else plan_torch_layer(image, recipe.lines, read_report(done.stdout))
    if not layer:
        return image
    if _id_of(remote, layer.tag):
        progress.report("torch is already installed")
        return layer.tag
    progress.report("Installing torch, once")
    alone = replace(recipe, lines=layer.requirements, env={**recipe.env, "PIP_NO_DEPS": "1"})
    return image if _build(remote, image, layer.tag, alone, downloaded).code else layer.tag


def _build(remote: Remote, base: str, tag: str, recipe: Recipe, downloaded: bool) -> Done:
    values = {"base": base, "tag": tag, "lane": recipe.lane}
    return _run_pip(remote, "build-layer.sh", recipe, downloaded, **values)


def _run_pip(
    remote: Remote, template: str, recipe: Recipe, downloaded: bool, **values: str
) -> Done:
    folder = f"{layout.RUN}/build-{secrets.token_hex(4)}"
    remote.write_folder(folder, recipe.files(downloaded=downloaded))
    mounts = head_start.MOUNT_IN_A_BUILD if downloaded else ()
    script = templates.script(template, folder=folder, mounts=mounts, **values)
    return remote.run(script, doing=INSTALL, timeout=_BUILD_SECONDS, check=False)


def _tag(key: Sequence[object]) -> str:
    return f"tritonup-models:{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:16]}"


def _id_of(remote: Remote, tag: str) -> str:
    script = f"docker image inspect --format '{{{{.Id}}}}' {tag}"
    return remote.run(script, doing="inspect an image", check=False).stdout.strip()
