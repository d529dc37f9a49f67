"""The OpenAI front on a host: a container under systemd, which only the gateway can reach."""

import time
from collections.abc import Mapping

from provisioning import layout, templates
from provisioning.remote import Remote, failure
from provisioning.variables import env_file
from provisioning.versions import Files, sealed, version_of
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.front import companion
from tritonup.openai import shipping
from tritonup.openai.settings import RECHECK_SECONDS

_DID_NOT_START = 3  # A status of `front-try.sh`.
_STOP_SECONDS = companion.DRAIN_SECONDS + 20


def service_files(*, image: str, env: Mapping[str, str]) -> Files:
    """All that decides how it runs, but for its settings. A change needs another process."""
    arguments = companion.arguments(
        triton_port=layout.GRPC_PORT,
        port=layout.FRONT_PORT,
        repository="/models/live",
        settings="/settings/settings.json",
    )
    arguments.append(f"--usage-log={layout.FRONT_USAGE_LOG}")
    texts = {
        "unit": templates.render("front.service", stop_seconds=_STOP_SECONDS),
        "start": templates.script("front-start.sh", image=image, arguments=arguments),
        "fence": templates.script("front-fence.sh"),
        "env": env_file(companion.own_variables(env)),
    }
    return sealed({**texts, **shipping.files()})


def install(remote: Remote, files: Files) -> None:
    """Store a version without starting it."""
    remote.write_folder(f"{layout.FRONT_VERSIONS}/{version_of(files)}", files)


def try_out(remote: Remote, version: str, settings: str, *, rewritten: bool) -> None:
    """Have this version take all new connections. The proven one runs on, until `settle`."""
    script = templates.script(
        "front-try.sh",
        version=version,
        size=len(settings),
        rewritten=int(rewritten),
        recheck_seconds=f"{RECHECK_SECONDS:g}",
    )
    doing, seconds = "start the OpenAI front", _STOP_SECONDS + 180
    done = remote.run(script, doing=doing, stdin=settings, timeout=seconds, check=False)
    if done.code == _DID_NOT_START:
        raise DeployError(
            f"The OpenAI front did not start:\n{tail(done.stdout)}\n"
            "To do without it, set `openai` to false."
        )
    if done.code:
        raise failure(doing, script, done)


def settle_script() -> str:
    """What makes the host's fronts agree with its proven record, after a success or a failure."""
    return templates.script("front-settle.sh")


def settle(remote: Remote) -> None:
    remote.run(f"exclusively\n{settle_script()}", doing="stop the other OpenAI fronts", timeout=300)


def withdraw(remote: Remote) -> None:
    """End a trial. The front has read its old aliases again before the new models are unloaded."""
    settle(remote)
    time.sleep(RECHECK_SECONDS)
