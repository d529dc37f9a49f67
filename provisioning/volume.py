"""A volume on which the image, the packages and the weights outlive a rented host.

A host downloads to its own disk, and copies to the volume what has passed the proof. So a fault of
the volume is only ever a warning.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import filesize

from provisioning import host_program, layout, templates
from provisioning.progress import StepReporter
from provisioning.remote import HostUnreachableError, Remote, SupersededError
from tritonup.commands import tail
from tritonup.errors import DeployError

_CHECK_SECONDS = 900
_COPY_SECONDS = 3600


class Volume:
    """The cache of one deployment. Without a `device`, it does nothing."""

    def __init__(self, remote: Remote, device: str, progress: StepReporter) -> None:
        self._remote, self._device, self._progress = remote, device, progress
        self.mounted = self._lent = False

    def open(self) -> None:
        """Mount it, and give a new host what it holds."""
        if not self._device:
            return
        with (
            self._progress.step("Opening the cache", phase="cache"),
            self._warning("The cache is not used, so this start is slower."),
        ):
            script = templates.script("volume-open.sh", unit=templates.render("volume.service"))
            mount = templates.script("volume-mount.sh", device=self._device)
            doing = f"mount {self._device}"
            done = self._remote.run(
                script, doing=doing, stdin=mount, timeout=_CHECK_SECONDS, check=False
            )
            if done.code:
                raise DeployError(f"Could not {doing}:\n{tail(done.stderr, 3)}")
            self.mounted = True
            self._lent = host_program.call(self._remote, "volume.py", "lend", doing="read it")

    def fill(self) -> None:
        """Copy to it what the host uses, and remove the rest."""
        if not self.mounted:
            return
        remote, report = self._remote, self._progress.report
        with (
            self._progress.step("Filling the cache", quiet=True, phase="caching"),
            self._warning("The next server may have to download again."),
        ):
            used = host_program.call(remote, "hub_cache.py", "listing", doing="list the weights")
            copied, left_out = host_program.call(
                remote, "volume.py", "keep", used, doing="fill the cache", timeout=_COPY_SECONDS
            )
            if copied:
                report(f"Copied {filesize.decimal(copied)} to the cache")
            if left_out:
                raise DeployError(
                    f"The cache's volume has no room for another {filesize.decimal(left_out)}. "
                    "Make it larger."
                )

    def doubt(self) -> None:
        """After a proven release has failed on its content: the next host starts it afresh."""
        if self._lent:
            with suppress(DeployError):  # The release's own failure tells more.
                script = f"touch {layout.KEPT}/doubted; sync --file-system {layout.KEPT}"
                self._remote.run(script, doing="mark the cache as doubtful")

    @contextmanager
    def _warning(self, outcome: str) -> Iterator[None]:
        try:
            yield
        except (HostUnreachableError, SupersededError):
            raise
        except DeployError as error:
            self._progress.report(f"Warning: {error}\n{outcome}")
