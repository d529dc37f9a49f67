"""Put a release on a host: into a folder of its own, which gets its name once it is verified."""

import os
import shlex
import tempfile
from pathlib import Path

from provisioning import layout
from provisioning.listing import Listing
from provisioning.progress import Progress
from provisioning.remote import Done, Remote
from provisioning.rsync import rsync
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.repository import Release

_MOST_LINKED = 10
_BASE_SECONDS = 600
_SLOWEST_UPLOAD = 50_000  # Bytes a second, as are the next.
_SLOWEST_DISK = 10_000_000


def sync(remote: Remote, release: Release, name: str, progress: Progress) -> bool:
    """Make `RELEASES/name` hold the release. Returns whether anything had to change."""
    final = f"{layout.RELEASES}/{name}"
    size = sum(file.size for model in release.models for file in model.files)
    sums = checksums(release)

    def verify(folder: str) -> Done:
        script = f"cd {folder}; sha256sum --check --quiet --strict" if sums else f"cd {folder}"
        seconds = _BASE_SECONDS + size // _SLOWEST_DISK
        return remote.run(
            script, doing="verify the release", stdin=sums, timeout=seconds, check=False
        )

    with progress.step(f"Syncing release {release.id} ({_amount(size)})"):
        present = _releases(remote)
        if name in present and not verify(final).code:
            return False
        folder = final if name in present else f"{final}.partial"
        earlier = [other for other in present if other != name][:_MOST_LINKED]
        links = [f"--link-dest={layout.RELEASES}/{other}" for other in earlier]
        seconds = _BASE_SECONDS + size // _SLOWEST_UPLOAD
        with tempfile.TemporaryDirectory(prefix="tritonup-") as staged:
            release.stage(Path(staged), link=True)
            sent = rsync(remote, Path(staged), folder, links, timeout=seconds)
            if verify(folder).code:
                # rsync trusts a file whose size and time are right, and they can deceive.
                progress.report("Some files differ on the host, and are sent again")
                sent += rsync(remote, Path(staged), folder, [*links, "--checksum"], timeout=seconds)
                if (verdict := verify(folder)).code:
                    raise DeployError(
                        f"The release is still wrong on the host:\n{tail(verdict.stdout)}\n"
                        "If these files changed during the update, run `pulumi up` again. "
                        "If not, check the host's disk."
                    )
        remote.write(f"{final}.sha256", sums)
        rename = shlex.join(["mv", "-T", folder, final]) if folder != final else "true"
        script = f"sync --file-system {folder}; {rename}; sync {layout.RELEASES}"
        remote.run(script, doing="finish the release", timeout=seconds)
        progress.report(f"Sent {_amount(sent)}, and verified every file")
    return True


def checksums(release: Release) -> bytes:
    """The release's files, as `sha256sum --check` reads them."""
    lines = []
    for model in release.models:
        for file in model.files:
            path = os.fsencode(f"{model.name}/{file.path}")
            escaped = path.replace(b"\\", b"\\\\").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
            mark = b"\\" if escaped != path else b""
            lines.append(mark + file.sha256.encode() + b"  " + escaped + b"\n")
    return b"".join(lines)


def _releases(remote: Remote) -> list[str]:
    """The whole releases on the host, the one that came last first."""
    script = (
        f"find {layout.RELEASES} -mindepth 1 -maxdepth 1 -type d ! -name '*.*' "
        "-printf '%C@ release=%f\\n' | sort -rn | cut -d ' ' -f 2"
    )
    return Listing(remote.run(script, doing="list the releases").stdout).all("release")


def _amount(size: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"
