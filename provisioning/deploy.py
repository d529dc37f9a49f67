"""Deploy a release on a host: provision, sync, launch and prove, or put the last one back."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from provisioning import gateway, image, plan, service, triton
from provisioning.connection import HostUnreachableError, Remote
from provisioning.facts import Facts
from provisioning.prepare import prepare
from provisioning.progress import Progress
from provisioning.service import GATEWAY, TRITON, Files, Service, version_of
from provisioning.sync import sync
from provisioning.variables import masked
from tritonup import images
from tritonup.backends import PORTABLE
from tritonup.client import HttpClient
from tritonup.errors import DeployError
from tritonup.progress import Report
from tritonup.proof import Answer, prove
from tritonup.repository import Release

_OUTSIDE_ATTEMPTS = 2


@dataclass(frozen=True)
class Wanted:
    """How a release is to be served."""

    image: str
    gpu: bool
    rented: bool
    toolkit_repository: str
    env: Mapping[str, str] = field(repr=False)
    secret_names: frozenset[str]
    load_seconds: float
    gateway: gateway.Gateway

    @property
    def secrets(self) -> list[str]:
        """The values that no message may show."""
        return [self.gateway.api_key, *(self.env[name] for name in self.secret_names)]


@dataclass(frozen=True)
class Deployed:
    """What serves now."""

    versions: Mapping[str, str]
    """What `service.status` reports as serving for as long as all is well."""
    engines: Mapping[str, str]


def deploy(remote: Remote, release: Release, wanted: Wanted, report: Report) -> Deployed:
    """Do whatever is still missing on a host that has been claimed. Slow work comes first."""
    # Models, pip and nginx may all quote a secret.
    try:
        return _deploy(remote, release, wanted, lambda line: report(masked(line, wanted.secrets)))
    except DeployError as error:
        raise type(error)(masked(str(error), wanted.secrets)) from None


def _deploy(remote: Remote, release: Release, wanted: Wanted, report: Report) -> Deployed:
    progress = Progress(remote, report)
    folder = release.id
    if not wanted.gpu and release.gpu_models:
        report(f"Notice: `gpu` is false, so these run on the CPU: {', '.join(release.gpu_models)}")
        release, folder = release.on_cpu(), f"{release.id}-cpu"
    needs = plan.Needs(
        image=wanted.image,
        gpu=wanted.gpu,
        rented=wanted.rented,
        port=wanted.gateway.port,
        toolkit_repository=wanted.toolkit_repository,
        file_sizes={file.sha256: file.size for model in release.models for file in model.files},
    )
    facts = prepare(remote, needs, progress)
    with ThreadPoolExecutor(1) as pool:
        syncing = pool.submit(sync, remote, release, folder, progress)
        contents, layer = _ready_image(remote, release, wanted, facts, progress)
    portable = contents.portable_backends(release)
    files = {
        TRITON: triton.service_files(
            image=layer,
            entrypoint=contents.entrypoint,
            release=folder,
            portable=portable,
            gpu=wanted.gpu,
            env=wanted.env,
        ),
        GATEWAY: wanted.gateway.service_files(ipv6="ipv6" in facts.has),
    }
    _launch(remote, release, wanted, files, progress, reload=syncing.result())
    versions = {part.name: version_of(content) for part, content in files.items()}
    return Deployed(versions, contents.engines(release))


def _ready_image(
    remote: Remote, release: Release, wanted: Wanted, facts: Facts, progress: Progress
) -> tuple[image.Contents, str]:
    if "image" not in facts.has:
        image.pull(remote, wanted.image, progress)
    with progress.step("Listing the image's backends"):
        contents = image.probe(remote, wanted.image)
    portable = contents.portable_backends(release)
    if wanted.gpu:
        least = images.least_driver_for_cuda(contents.cuda)
        plan.require_driver(facts, wanted.image, least, rented=wanted.rented)
        image.check_gpu(remote, contents, progress)
    requirements = list(release.requirements)
    for backend in (PORTABLE[name] for name in portable):
        requirements += backend.gpu_requirements if wanted.gpu else backend.requirements
    return contents, image.with_requirements(remote, contents, requirements, wanted.env, progress)


def _launch(
    remote: Remote,
    release: Release,
    wanted: Wanted,
    files: Mapping[Service, Files],
    progress: Progress,
    *,
    reload: bool,
) -> None:
    """`reload` restarts Triton even on the same version, since its files were mended."""
    before = service.status(remote)
    stale = {
        part: version
        for part, content in files.items()
        if (version := version_of(content)) != before.serving[part.name]
        or (reload and part is TRITON)
    }
    for part in stale:
        part.write(remote, files[part])
    if GATEWAY in stale:
        gateway.check_config(remote, GATEWAY.folder(stale[GATEWAY]))
    switched: dict[Service, str] = {}
    try:
        if TRITON in stale:
            with progress.step("Starting Triton and loading the models"):
                switched[TRITON] = stale[TRITON]
                _start_triton(remote, stale[TRITON], wanted)
        if GATEWAY in stale:
            with progress.step("Starting the gateway"):
                switched[GATEWAY] = stale[GATEWAY]
                GATEWAY.switch(remote, stale[GATEWAY])
                wanted.gateway.await_ready(remote)
        with progress.step("Proving the release with a real request"):
            for answer in _prove(remote, release, wanted.gateway, progress.report):
                progress.report(f"{answer.model}: {answer.request} -> {answer.response}")
    except HostUnreachableError:
        raise
    except DeployError as error:
        outcome = _roll_back(remote, switched, before.proven, wanted, progress)
        raise DeployError(f"{error}\n{outcome}".rstrip()) from None
    service.commit(remote)


def _start_triton(remote: Remote, version: str, wanted: Wanted) -> None:
    run = TRITON.switch(remote, version)
    triton.await_ready(remote, run, seconds=wanted.load_seconds)


def _prove(remote: Remote, release: Release, door: gateway.Gateway, report: Report) -> list[Answer]:
    def client(url: str, timeout: float = 300) -> HttpClient:
        return HttpClient(url, api_key=door.api_key, ca_cert=door.ca_cert, timeout=timeout)

    url = door.urls()["httpUrl"]
    with client(url, timeout=10) as knock:
        reachable = any(knock.ready() for _ in range(_OUTSIDE_ATTEMPTS))
    if reachable:
        with client(url) as direct:
            return prove(direct, release)
    if door.open_to_all and not remote.route.proxy_command:
        raise DeployError(
            f"The gateway answers on the host, but not at {url} from this computer. Open ports "
            f"{door.port} to {door.port + 2} in the host's firewall, or set `allowedCidrs` to "
            "127.0.0.1 and use an SSH tunnel."
        )
    report(f"Notice: {url} is closed to this computer, so the proof goes there through SSH")
    with remote.forward(door.port) as port, client(f"https://127.0.0.1:{port}") as tunnelled:
        return prove(tunnelled, release)


def _roll_back(
    remote: Remote,
    switched: Mapping[Service, str],
    proven: Mapping[str, str],
    wanted: Wanted,
    progress: Progress,
) -> str:
    """Returns a sentence on what serves now."""
    try:
        if not proven[TRITON.name]:
            for part in switched:
                part.stop(remote)
            return "Nothing is being served." + (
                " The host still bills, until `pulumi destroy`." if wanted.rented else ""
            )
        changed = [part for part, version in switched.items() if version != proven[part.name]]
        if not changed:
            return ""
        with progress.step("Putting the previous release back"):
            if GATEWAY in changed:
                GATEWAY.switch(remote, proven[GATEWAY.name])
            if TRITON in changed:
                _start_triton(remote, proven[TRITON.name], wanted)
    except DeployError as error:
        return f"Going back to what served before failed too. {error}"
    return "The previous release is serving again."
