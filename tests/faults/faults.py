"""The faults. Each begins as its block is entered, and is lifted as the block ends."""

from contextlib import contextmanager

from tests.faults.deployment import HUNG_SECONDS, STACK
from tests.rig.certificates import REGISTRY

# With these, `up` itself must succeed.
RIDDEN_OUT = ("second-up", "apt-lock", "corruption", "api-429")
RATE_LIMITED_CALLS = 3

_CORRUPT = """
    file=$(find /var/lib/tritonup -type f -size +8M -size -20M)
    printf 'not what was sent' | dd of="${file:?}" bs=1M seek=1 conv=notrunc,nocreat
"""


@contextmanager
def killed(deployment, up, gate):
    up.kill()
    yield


@contextmanager
def orphaned(deployment, up, gate):
    up.kill(alone=True)
    yield


@contextmanager
def second_up(deployment, up, gate):
    second = deployment.project.up(STACK, check=False, timeout=HUNG_SECONDS)
    assert second.code and "locked" in second.output, second.output
    yield


def link_cut(deployment, up, gate):
    return deployment.host.link_cut(reset=True)


def link_silent(deployment, up, gate):
    return deployment.host.link_cut()


@contextmanager
def reboot(deployment, up, gate):
    deployment.host.reboot()
    yield


def disk_full(deployment, up, gate):
    return deployment.host.disk_full()


def apt_lock(deployment, up, gate):
    return deployment.host.apt_lock()


@contextmanager
def pull_fails(deployment, up, gate):
    deployment.rig.services.fail(REGISTRY, status=503)
    try:
        yield
    finally:
        deployment.rig.services.heal()


@contextmanager
def corruption(deployment, up, gate):
    """On the disk, behind rsync, whose own checksum covers only the stream."""
    deployment.host.run(_CORRUPT)
    yield


@contextmanager
def triton_killed(deployment, up, gate):
    deployment.host.run("docker kill tritonup-triton")
    yield


@contextmanager
def api_429(deployment, up, gate):
    """A rate limit refuses a call before its work, so these were set up ahead of the gate."""
    refused = [one for one in deployment.api.requests[-100:] if one.status == 429]
    assert len(list(filter(gate.matches, refused))) >= RATE_LIMITED_CALLS
    yield


@contextmanager
def api_500(deployment, up, gate):
    """The call has had its effect, but is answered 500, and so is every call after it."""
    deployment.api.fail(500, times=None)
    for reply in gate.replies:
        reply.status, reply.body = 500, {"id": "server_error", "message": "Unexpected error."}
    try:
        yield
    finally:
        deployment.api.heal()


def named(fault):
    return globals()[fault.replace("-", "_")]
