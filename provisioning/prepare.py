"""Bring a host to where it can run Triton: observe, plan, apply."""

from collections.abc import Callable
from typing import assert_never

from provisioning import apt, plan, templates
from provisioning.connection import Remote
from provisioning.facts import Facts, observe
from provisioning.progress import StepReporter
from provisioning.volume import Volume
from tritonup.errors import DeployError

_TOOLKIT = "nvidia-container-toolkit"
# Starting Docker ends a round, as does each installation that a volume's packages do not suit.
_ROUNDS = 6


def prepare(
    remote: Remote,
    needs: plan.Needs,
    progress: StepReporter,
    *,
    volume: Volume | None = None,
    meanwhile: Callable[[Facts], None] = lambda _: None,
) -> Facts:
    """Return the host's facts once its plan is empty.

    `meanwhile` gets the facts before each step, from when the host is known to be fit.
    """
    with progress.step("Examining the host", phase="set-up"):
        script = templates.script("await-cloud-init.sh") + templates.script("mend-journal.sh")
        remote.run(script, doing="wait for cloud-init", timeout=1200)
        if volume:
            volume.open()
        facts = observe(remote, image=needs.image, gpu=needs.gpu)
    keep, fit = bool(volume and volume.mounted), False
    kept = set(facts.kept_installs if keep else ())
    for _ in range(_ROUNDS):
        steps = plan.plan(facts, needs, downloading=fit)
        # While Docker is down, the plan cannot judge the disk.
        fit = fit or "docker" not in facts.has or "running-docker" in facts.has
        if not steps:
            meanwhile(facts)
            return facts
        for step in steps:
            if fit:
                meanwhile(facts)
            with progress.timed("set-up"):
                if isinstance(step, plan.Installed) and apt.name_of(step.packages) in kept:
                    kept.remove(apt.name_of(step.packages))
                    if not _install_kept(remote, step, progress):
                        break
                elif not (isinstance(step, plan.ToolkitSourceAdded) and _TOOLKIT in kept):
                    _apply(remote, step, progress, keep=keep)
            if isinstance(step, plan.DockerRunning):
                break  # The pull need not wait for the toolkit.
        facts = observe(remote, image=needs.image, gpu=needs.gpu)
    raise DeployError(
        f"These steps succeed on the host, yet have no effect: {steps}. "
        "Reinstall the packages that they concern, and run `pulumi up` again."
    )


def _install_kept(remote: Remote, step: plan.Installed, progress: StepReporter) -> bool:
    with progress.step(f"Installing {', '.join(step.packages)} from the cache"):
        return apt.install_kept(
            remote, step.packages, protected=step.protected, report=progress.report
        )


def _apply(remote: Remote, step: plan.Step, progress: StepReporter, *, keep: bool) -> None:
    def run(title: str, doing: str, script: str) -> None:
        with progress.step(title):
            remote.run(script, doing=doing, timeout=300)

    match step:
        case plan.DriverHeld(packages):
            with progress.step("Holding the NVIDIA driver at its version", quiet=True):
                apt.hold(remote, packages, progress.report)
        case plan.Installed(packages, protected):
            with progress.step(f"Installing {', '.join(packages)}"):
                apt.install(
                    remote, packages, protected=protected, report=progress.report, keep=keep
                )
        case plan.NginxMasked():
            remote.run(templates.script("mask-nginx.sh"), doing="mask nginx's default service")
        case plan.NginxDisabled():
            script = templates.script("disable-nginx.sh")
            run("Turning off nginx's default site", "disable nginx's default service", script)
        case plan.ToolkitSourceAdded(repository):
            script = templates.script("add-toolkit-source.sh", repository=repository)
            doing = "fetch the toolkit's key (the setting `toolkitRepository` can name a mirror)"
            run("Adding the NVIDIA container toolkit's repository", doing, script)
        case plan.DockerRunning():
            run("Starting Docker", "start Docker", "systemctl start docker.service")
        case plan.RuntimeRegistered():
            script = templates.script("register-runtime.sh")
            run("Giving Docker the NVIDIA runtime", "register the NVIDIA runtime", script)
        case _:
            assert_never(step)
