"""Set up a front door, and have it prove a release."""

import json
from contextlib import suppress
from dataclasses import dataclass, replace
from urllib.parse import quote

from provisioning import apt, gateway, layout
from provisioning import templates as host_templates
from provisioning.credentials import Certified
from provisioning.front_door import code, parcel, paths, stored, templates, visit
from provisioning.front_door.stored import DoorKeys
from provisioning.gateway import Gateway
from provisioning.host_spec import HostSpec
from provisioning.key_values import KeyValues
from provisioning.progress import StepReporter
from provisioning.remote import Remote
from provisioning.sync import sync
from provisioning.versions import version_of
from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.repository import Release
from tritonup.rollout.changes import manifest_of
from tritonup.triton_log import hidden
from tritonup.wake.terms import Terms

_PACKAGES = ("ca-certificates", "curl", "nginx", "python3-venv", "rsync", "tzdata")


@dataclass(frozen=True)
class DoorSpec:
    terms: Terms
    keys: DoorKeys
    host: HostSpec
    """Its `gateway` is the door's. The GPU gets one of its own."""
    version: str
    """Names all that the GPU is given, so that a new one needs a proof."""


@dataclass(frozen=True)
class Installed:
    engines: dict[str, str]
    status: visit.DoorStatus


def install(remote: Remote, release: Release, wanted: DoorSpec, report: OnProgress) -> Installed:
    """Do whatever is still missing on a door that has been claimed."""
    secrets = [*wanted.host.secrets, wanted.keys.api_key, wanted.terms.guard_token]
    try:
        return _install(remote, release, wanted, lambda line: report(hidden(line, secrets)))
    except DeployError as error:
        raise type(error)(hidden(str(error), secrets)) from None


def _install(remote: Remote, release: Release, wanted: DoorSpec, report: OnProgress) -> Installed:
    remote.take_over()
    progress, door = StepReporter(remote, report), wanted.host.gateway
    facts = _examine(remote)
    _install_packages(remote, facts, progress)
    _install_code(remote, facts, progress)
    gateway_files = door.service_files(ipv6=bool(facts.first("ipv6")))
    gateway.install(remote, gateway_files)
    remote.write(paths.KEYS, stored.dumps(wanted.keys), mode=0o600)
    remote.write(paths.TERMS, stored.dumps(wanted.terms), mode=0o600)
    script = templates.script("start.sh", version=code.version())
    remote.run(script, doing="start the front door's services", timeout=120)

    before = visit.look(remote)
    if not before.state or before.state.release != wanted.version:
        _store(remote, release, wanted, facts, progress)
        with progress.step("Testing the release on a GPU, which the front door rents"):
            visit.order(remote, "prove", report, version=wanted.version)
    # Only now, so that a new key does not lock clients out of a release that has failed.
    version = version_of(gateway_files)
    if before.gateway != version or "gateway" in before.stopped:
        with progress.step("Starting the gateway"):
            gateway.open_ufw(remote, door.port)
            gateway.switch(remote, version)
    models = [f"model={one.key} {quote(name)}" for name, one in manifest_of(release).items()]
    remote.run(
        templates.script("commit.sh", gateway=version, release=wanted.version),
        doing="record the release",
        stdin="\n".join([f"release={release.id}", f"gateway={version}", *models, ""]),
        timeout=600,
    )
    door.await_ready(remote)
    engines = f"cat {paths.RELEASES}/{wanted.version}/engines.json"
    found = json.loads(remote.run(engines, doing="read the proof").stdout)
    return Installed(found, visit.look(remote))


def _examine(remote: Remote) -> KeyValues:
    script = host_templates.script("await-cloud-init.sh") + host_templates.script("mend-journal.sh")
    script += templates.script("examine.sh")
    return KeyValues(remote.run(script, doing="examine the front door", timeout=1200).stdout)


def _install_packages(remote: Remote, facts: KeyValues, progress: StepReporter) -> None:
    missing = [name for name in _PACKAGES if name not in facts.all("package")]
    if "nginx" in missing:
        remote.run(host_templates.script("mask-nginx.sh"), doing="mask nginx's default service")
    if missing:
        with progress.step(f"Installing {', '.join(missing)} on the front door"):
            apt.install(remote, missing, protected=(), report=progress.report)
    if "nginx" in missing or facts.first("masked"):
        script = host_templates.script("disable-nginx.sh")
        remote.run(script, doing="disable nginx's default service")


def _install_code(remote: Remote, facts: KeyValues, progress: StepReporter) -> None:
    environment, version = code.environment(), code.version()
    if environment not in facts.all("whole"):
        with progress.step("Installing the front door's Python packages"):
            script = templates.script("environment.sh", name=environment)
            pins = "\n".join(code.pins())
            remote.run(script, doing="install Python packages", stdin=pins, timeout=1200)
    if version not in facts.all("whole"):
        with progress.step("Installing tritonup on the front door"):
            remote.write_folder(f"{paths.CODE}/{version}", code.files())
            script = templates.script("code.sh", version=version, environment=environment)
            remote.run(script, doing="start tritonup on the front door", timeout=300)


def _store(
    remote: Remote, release: Release, wanted: DoorSpec, facts: KeyValues, progress: StepReporter
) -> None:
    intact: list[str] = []
    with suppress(ValueError):
        intact = json.loads(facts.first("audit"))
    sync(remote, release, intact, progress)
    public = wanted.host.gateway
    # Each wake fills in the rest. No client's key goes to the GPU.
    blank = Gateway("", paths.GPU_PORT, (), "", "", Certified("", ""), behind_door=True)
    inner = replace(blank, max_request_bytes=public.max_request_bytes, front=public.front)
    files = {"parcel": parcel.pack(release, replace(wanted.host, gateway=inner))}
    remote.write_folder(f"{paths.RELEASES}/{wanted.version}", {**files, "code": code.version()})
    remote.run(f"sync --file-system {layout.ROOT}", doing="flush the release", timeout=600)
