"""The user's own host: the login, and what `pulumi up` would refuse there."""

from contextlib import ExitStack

from provisioning import facts, plan
from provisioning.connection import Remote, connect
from provisioning.running import access_of
from tritonup import images
from tritonup.app.release import release_of
from tritonup.ops.checkup import Checkup
from tritonup.settings.host import HostSettings
from tritonup.stack import Stack


def check_host(checkup: Checkup, stack: Stack, settings: HostSettings) -> None:
    remotes: list[Remote] = []

    def login() -> str:
        remote = held.enter_context(connect(access_of(stack)))
        remote.run("true", doing="become root")
        remotes.append(remote)
        return f"`{remote.route.user}` logs in to {remote.route.hostname}, and can act as root"

    with ExitStack() as held:
        if checkup.check("Credentials", login):
            checkup.check("Host", lambda: _fitness(remotes[0], stack, settings))


def _fitness(remote: Remote, stack: Stack, settings: HostSettings) -> str:
    release, gpu = release_of(settings, stack.project.root), getattr(settings, "gpu", True)
    image = settings.image or images.image_for(release.backends, gpu=gpu).name
    found = facts.observe(remote, image=image, gpu=gpu)
    needs = plan.Needs(
        image=image,
        gpu=gpu,
        rented=False,
        port=settings.port,
        toolkit_repository=settings.toolkit_repository,
        file_sizes={f.sha256: f.size for model in release.models for f in model.files},
        front=bool(settings.front()),
    )
    installs = (step for step in plan.plan(found, needs) if isinstance(step, plan.Installed))
    packages = ", ".join(name for step in installs for name in step.packages)
    driver = f"driver {found.driver}" if gpu else "no GPU wanted"
    free = f"{found.image_disk.free_bytes / 1e9:.0f} GB free"
    return f"{found.system}, {driver}, {free}. `pulumi up` installs {packages or 'no package'}"
