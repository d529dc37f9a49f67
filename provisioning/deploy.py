"""Deploy a release on a host. All that is slow is done while the last release goes on serving."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from provisioning import front, image, layout, plan, triton
from provisioning.facts import Facts
from provisioning.host_spec import HostSpec
from provisioning.launch import HostUpdate
from provisioning.prepare import prepare
from provisioning.progress import StepReporter
from provisioning.record import HostRecord, status
from provisioning.remote import Remote
from provisioning.sync import sync
from provisioning.versions import version_of
from provisioning.weights import HubRefusedError, fetch_weights
from tritonup import images
from tritonup.app.release import ENGINE
from tritonup.backends import PORTABLE
from tritonup.errors import DeployError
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


def deploy(remote: Remote, release: Release, wanted: HostSpec, report: OnProgress) -> Deployed:
    """Do whatever is still missing on a host that has been claimed."""
    # Models, pip and nginx may all quote a secret.
    try:
        return _deploy(remote, release, wanted, lambda line: report(hidden(line, wanted.secrets)))
    except DeployError as error:
        raise type(error)(hidden(str(error), wanted.secrets)) from None


def _deploy(remote: Remote, release: Release, wanted: HostSpec, report: OnProgress) -> Deployed:
    remote.take_over()
    progress = StepReporter(remote, report)
    if not wanted.gpu and release.gpu_models:
        report(f"Notice: `gpu` is false, so these run on the CPU: {', '.join(release.gpu_models)}")
    if not wanted.gpu:
        release = release.on_cpu()
    needs = plan.Needs(
        image=wanted.image,
        gpu=wanted.gpu,
        rented=wanted.rented,
        port=wanted.gateway.port,
        toolkit_repository=wanted.toolkit_repository,
        file_sizes={file.sha256: file.size for model in release.models for file in model.files},
        front=bool(wanted.front),
    )
    facts = prepare(remote, needs, progress)
    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(_stock, remote, release, progress)
        contents, layer = _ready_image(remote, release, wanted, facts, progress)
    syncing.result()
    triton_files = triton.service_files(
        image=layer,
        entrypoint=contents.entrypoint,
        portable=contents.portable_backends(release),
        gpu=wanted.gpu,
        env=wanted.env,
        command=triton.app_command(wanted.secret_names) if release.app else (),
        has_vllm="vllm" in contents.backends,
        limits_input=contents.limits_input,
        asked=asked_options(release),
    )
    gateway_files = wanted.gateway.service_files(ipv6="ipv6" in facts.has)
    versions = version_of(triton_files), version_of(gateway_files)
    used = wanted.image, layer
    record = HostRecord(release.id, manifest_of(release), *versions, used, app=bool(release.app))
    front_files = None
    if wanted.front:
        own = image.for_the_front(remote, contents, wanted.env, progress)
        front_files = front.service_files(image=own, env=wanted.env)
        version, settings = version_of(front_files), wanted.front.settings()
        record = replace(record, images=(*used, own), front=version, front_settings=settings)
    launch = HostUpdate(remote, release, record, wanted, progress)
    if launch.restarts and wanted.gpu:
        image.check_gpu(remote, contents, progress)
    models, seconds = [release[name] for name in launch.changes.loaded], wanted.load_seconds
    try:
        fetch_weights(
            remote, models, image=layer, env=wanted.env, seconds=seconds, progress=progress
        )
    except HubRefusedError as error:
        raise DeployError(f"{error}\n{launch.untouched}") from None
    launch.run(triton_files, gateway_files, front_files)
    engines = dict.fromkeys(launch.asked, ENGINE) if release.app else contents.engines(release)
    return Deployed(record, engines, contents.backends)


def _stock(remote: Remote, release: Release, progress: StepReporter) -> None:
    found = status(remote)
    if found.edited:
        # The sync mends the files, but Triton may have read them.
        remote.run(f"touch {layout.UNSETTLED}", doing="mark Triton for a restart")
    sync(remote, release, found.intact, progress)


def _ready_image(
    remote: Remote, release: Release, wanted: HostSpec, facts: Facts, progress: StepReporter
) -> tuple[image.ImageContents, str]:
    if "image" not in facts.has:
        image.pull(remote, wanted.image, progress)
    with progress.step("Listing the image's backends", quiet=True):
        contents = image.probe(remote, wanted.image, needs_triton=not release.app)
    if wanted.gpu:
        least = images.least_driver_for_cuda(contents.cuda)
        plan.require_driver(facts, wanted.image, least, rented=wanted.rented)
    requirements = list(release.requirements)
    for backend in (PORTABLE[name] for name in contents.portable_backends(release)):
        requirements += backend.gpu_requirements if wanted.gpu else backend.requirements
    return contents, image.with_requirements(
        remote, contents, requirements, wanted.env, progress, app=bool(release.app)
    )
