"""Deploy a release on a host. All that is slow is done while the last release goes on serving."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from provisioning import front, image, plan, triton
from provisioning.branches import Branches
from provisioning.host_spec import HostSpec
from provisioning.launch import HostUpdate, left_untouched
from provisioning.pins import Pins
from provisioning.prepare import prepare
from provisioning.progress import StepReporter
from provisioning.record import HostRecord, status
from provisioning.remote import Remote
from provisioning.supplies import Supplies
from provisioning.versions import version_of
from provisioning.volume import Volume
from provisioning.weights import HubRefusedError, fetch_pinned, fetch_weights
from tritonup.app.release import ENGINE
from tritonup.errors import DeployError
from tritonup.phases import Phase
from tritonup.progress import OnProgress
from tritonup.repository import Release
from tritonup.rollout.asked import asked_options
from tritonup.rollout.changes import manifest_of
from tritonup.triton_log import hidden


@dataclass(frozen=True)
class Deployed:
    """What serves now."""

    record: HostRecord
    engines: Mapping[str, str]
    image_backends: frozenset[str]
    phases: Sequence[Phase] = ()


def deploy(remote: Remote, release: Release, wanted: HostSpec, report: OnProgress) -> Deployed:
    """Do whatever is still missing on a host that has been claimed."""
    # Models, pip and nginx may all quote a secret.
    try:
        return _deploy(remote, release, wanted, lambda line: report(hidden(line, wanted.secrets)))
    except DeployError as error:
        raise type(error)(hidden(str(error), wanted.secrets)) from None


def _deploy(remote: Remote, release: Release, wanted: HostSpec, report: OnProgress) -> Deployed:
    pins = Pins.of(wanted.pins, image=wanted.image)
    remote.take_over()
    progress = StepReporter(remote, report)
    if not wanted.gpu and release.gpu_models:
        report(f"Notice: `gpu` is false, so these run on the CPU: {', '.join(release.gpu_models)}")
    if not wanted.gpu:
        release = release.on_cpu()
    volume = Volume(remote, wanted.cache_device, progress)
    try:
        deployed = _serve(remote, release, wanted, pins, volume, progress)
    except HubRefusedError as error:
        left = left_untouched(wanted, serves=bool(status(remote).proven))
        raise DeployError(f"{error}\n{left}") from None
    volume.fill()
    return replace(deployed, phases=progress.phases)


def _serve(
    remote: Remote,
    release: Release,
    wanted: HostSpec,
    pins: Pins,
    volume: Volume,
    progress: StepReporter,
) -> Deployed:
    needs = plan.Needs(
        image=pins.image or wanted.image,
        gpu=wanted.gpu,
        rented=wanted.rented,
        port=wanted.gateway.port,
        toolkit_repository=wanted.toolkit_repository,
        file_sizes={file.sha256: file.size for model in release.models for file in model.files},
        front=bool(wanted.front),
    )
    with Branches(remote) as branches:
        supplies = Supplies(branches, release, wanted, pins, progress)
        facts = prepare(remote, needs, progress, volume=volume, meanwhile=supplies.start)
        if wanted.gpu and "proven" not in facts.has:
            image.check_gpu(branches.remote, supplies.contents(), progress)
        supplied = supplies.result()
    contents, layer, env = supplied.contents, supplied.layer, {**wanted.env, **pins.env}
    triton_files = triton.service_files(
        image=layer,
        entrypoint=contents.entrypoint,
        portable=contents.portable_backends(release),
        gpu=wanted.gpu,
        env=env,
        command=triton.app_command(wanted.secret_names) if release.app else (),
        has_vllm="vllm" in contents.backends,
        limits_input=contents.limits_input,
        asked=asked_options(release),
    )
    gateway_files = wanted.gateway.service_files(ipv6="ipv6" in facts.has)
    versions = version_of(triton_files), version_of(gateway_files)
    used = needs.image, layer
    record = HostRecord(release.id, manifest_of(release), *versions, used, app=bool(release.app))
    front_files = None
    if wanted.front:
        own = supplied.front
        front_files = front.service_files(image=own, env=env)
        version, settings = version_of(front_files), wanted.front.settings()
        record = replace(record, images=(*used, own), front=version, front_settings=settings)
    launch = HostUpdate(remote, release, record, wanted, progress)
    if launch.restarts and wanted.gpu and "proven" in facts.has:
        image.check_gpu(remote, contents, progress)
    models, seconds = [release[name] for name in launch.changes.loaded], wanted.load_seconds
    if pins.image:
        fetch_pinned(
            remote, pins.hub, image=layer, env=wanted.env, seconds=seconds, progress=progress
        )
    elif not supplied.has_weights:
        fetch_weights(remote, models, image=layer, env=env, seconds=seconds, progress=progress)
    try:
        launch.run(triton_files, gateway_files, front_files)
    except DeployError:
        if pins.image:  # It has served before, so the cache may be at fault.
            volume.doubt()
        raise
    engines = dict.fromkeys(launch.asked, ENGINE) if release.app else contents.engines(release)
    return Deployed(record, engines, contents.backends)
