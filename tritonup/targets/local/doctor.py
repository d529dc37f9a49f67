"""Whether Triton can run on this computer, and its ports are free."""

from tritonup.computer import require_support
from tritonup.front.companion import OUTPUT
from tritonup.ops.checkup import Checkup
from tritonup.ops.server import ServerAddress
from tritonup.stack import Stack
from tritonup.targets.local import ports
from tritonup.targets.local.settings import LocalSettings


def check_local(checkup: Checkup, stack: Stack, settings: LocalSettings) -> None:
    def system() -> str:
        require_support()
        return "NVIDIA's Triton wheel runs here"

    def free() -> str:
        ours = checkup.outputs.get("httpUrl")
        if settings.front() and checkup.outputs.get(OUTPUT) != ports.base_url(settings.port):
            ports.require_free_for_front(settings.port)
        if (
            ours == (urls := ports.urls(settings.port))["httpUrl"]
            and not ServerAddress.from_outputs(urls).obstacle()
        ):
            return f"the stack's server has {settings.port} to {settings.port + 2}"
        ports.require_free(settings.port)
        return f"{settings.port} to {settings.port + 2} are free"

    checkup.check("System", system)
    checkup.check("Ports", free)
