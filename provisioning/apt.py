"""Use apt on a host where cloud-init or unattended upgrades may hold its locks."""

import re
import shlex
from collections.abc import Sequence

from provisioning import templates
from provisioning.remote import Done, Remote, failure
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.progress import OnProgress
from tritonup.retry import attempts

# apt's own option to wait covers the lock on dpkg, but not those on the lists and the archives.
_LOCKED = re.compile(r"Could not get lock|Unable to lock|lock was locked by|is locked by another")
_INTERRUPTED = "dpkg was interrupted"
_REPAIR = "DEBIAN_FRONTEND=noninteractive dpkg --force-confold --configure -a"
_UPDATE = "apt-get update -q -o Acquire::Retries=3"
_LOCK_SECONDS = 900
_COMMAND_SECONDS = 1200


class _LockedError(DeployError):
    pass


def install(
    remote: Remote,
    packages: Sequence[str],
    *,
    protected: Sequence[str],
    report: OnProgress,
    keep: bool = False,
) -> None:
    """Install what is missing of `packages`, unless that would upgrade a `protected` one.

    With `keep`, the downloads stay for the volume.
    """
    # One dead source among the user's makes this fail, yet the lists that we need may be fine.
    update = _patiently(remote, _UPDATE, "update apt's lists", report)
    doing = f"install {', '.join(packages)}"
    script = _script(packages, protected, "fill" if keep else "none")
    done = _patiently(remote, script, doing, report)
    if _INTERRUPTED in done.stderr:
        report("Finishing an installation that was interrupted")
        _patiently(remote, _REPAIR, "finish an interrupted installation", report)
        done = _patiently(remote, script, doing, report)
    if done.code:
        error = failure(doing, shlex.join(["apt-get", "install", *packages]), done)
        before = f"\nBefore that, `{_UPDATE}` said:\n{tail(update.stderr)}" if update.stderr else ""
        raise DeployError(f"{error}{before}")


def install_kept(
    remote: Remote, packages: Sequence[str], *, protected: Sequence[str], report: OnProgress
) -> bool:
    """Install from the volume alone. False if what it has no longer suits the host."""
    script, doing = _script(packages, protected, "use"), f"install {', '.join(packages)}"
    return not _patiently(remote, script, doing, report).code


def name_of(packages: Sequence[str]) -> str:
    """What a volume calls the installation of these."""
    return "+".join(packages)


def hold(remote: Remote, packages: Sequence[str], report: OnProgress) -> None:
    """Keep `packages` at their versions."""
    script, doing = shlex.join(["apt-mark", "hold", *packages]), "hold the driver's packages"
    if (done := _patiently(remote, script, doing, report)).code:
        raise failure(doing, script, done)


def _script(packages: Sequence[str], protected: Sequence[str], cache: str) -> str:
    named = {"cache": cache, "name": name_of(packages)}
    return templates.script("apt-install.sh", packages=packages, protected=protected, **named)


def _patiently(remote: Remote, script: str, doing: str, report: OnProgress) -> Done:
    for attempt in attempts(_LockedError, seconds=_LOCK_SECONDS, pause=2):
        with attempt:
            done = remote.run(script, doing=doing, timeout=_COMMAND_SECONDS, check=False)
            if done.code and _LOCKED.search(done.stderr):
                if attempt.num == 1:
                    report("Waiting for another program to release apt's lock")
                raise _LockedError(
                    f"Could not {doing}: another program has held apt's lock for "
                    f"{_LOCK_SECONDS // 60} minutes. Try again when it has ended.\n"
                    f"{tail(done.stderr)}"
                )
    return done
