"""Bring a host to where it can run Triton: observe, plan, apply."""

from typing import assert_never

from provisioning import apt, plan, templates
from provisioning.connection import Remote
from provisioning.facts import Facts, observe
from provisioning.progress import StepReporter
from tritonup.errors import DeployError

# One round may only start Docker, the next installs, and the last finds nothing left to do.
_ROUNDS = 3


def prepare(remote: Remote, needs: plan.Needs, progress: StepReporter) -> Facts:
    """Return the host's facts once its plan is empty."""
    with progress.step("Examining the host"):
        script = templates.script("await-cloud-init.sh") + templates.script("mend-journal.sh")
        remote.run(script, doing="wait for cloud-init", timeout=1200)
        facts = observe(remote, image=needs.image, gpu=needs.gpu)
    for _ in range(_ROUNDS):
        if not (steps := plan.plan(facts, needs)):
            return facts
        for step in steps:
            _apply(remote, step, progress)
        facts = observe(remote, image=needs.image, gpu=needs.gpu)
    raise DeployError(
        f"These steps succeed on the host, yet have no effect: {plan.plan(facts, needs)}. "
        "Reinstall the packages that they concern, and run `pulumi up` again."
    )


def _apply(remote: Remote, step: plan.Step, progress: StepReporter) -> None:
    def run(title: str, doing: str, script: str) -> None:
        with progress.step(title):
            remote.run(script, doing=doing, timeout=300)

    match step:
        case plan.DriverHeld(packages):
            with progress.step("Holding the NVIDIA driver at its version", quiet=True):
                apt.hold(remote, packages, progress.report)
        case plan.Installed(packages, protected):
            with progress.step(f"Installing {', '.join(packages)}"):
                apt.install(remote, packages, protected=protected, report=progress.report)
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
