"""A disk that outlives test hosts, and appears in them as a DigitalOcean volume does."""

import os
import tempfile

from tests.rig.cache import sh
from tests.rig.janitor import DISKS


class Disk:
    """An ext4 file system on a loop device. Both end with `close`, or with this process."""

    def __init__(self, name: str, megabytes=20_000):
        self.path = f"/dev/disk/by-id/scsi-0DO_Volume_{name}"
        self.host = None  # The one that it is attached to.
        with tempfile.NamedTemporaryFile(dir=DISKS.parent, prefix="tritonup-disk-") as file:
            sh("mkfs.ext4", "-q", "-m0", "-E", "lazy_journal_init", file.name, f"{megabytes}M")
            self.device = sh("losetup", "--find", "--show", file.name).strip()
        self._held = os.open(self.device, os.O_RDONLY)
        sh("losetup", "--detach", self.device)  # Linux puts this off until the last user has left.

    def close(self) -> None:
        if self.host:
            self.host.detach(self)
        if self._held is not None:
            os.close(self._held)
            self._held = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
