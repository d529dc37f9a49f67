"""A test host: Debian under systemd-nspawn, with its own disk, network, sshd and cloud-init."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from tests.rig import apt, roots
from tests.rig.cache import FILES, HOST_PATH, RigError, put, sh
from tests.rig.certificates import PIP
from tests.rig.janitor import Slot, cgroups_of, end_cgroups
from tests.rig.network import Network

REBOOTED = 133  # How systemd-nspawn ends when the host asks for a reboot.
APT_LOCKS = {"frontend": "/var/lib/dpkg/lock-frontend", "lists": "/var/lib/apt/lists/lock"}
HOLD_LOCK = (
    "import fcntl, sys; file = open(sys.argv[1], 'w'); fcntl.lockf(file, fcntl.LOCK_EX); "
    "print('held', flush=True); sys.stdin.read()"
)
# As in DigitalOcean's own images, until their first boot ends.
GATE = 'Match User root\n    ForceCommand echo "Please wait while we get your droplet ready..."\n'
GATE_FILE = "/etc/ssh/sshd_config.d/zz-gate.conf"
# Both writes end in "No space left". The second takes the crumbs, and fails if they are many.
FILL_DISK = """
    touch /filler /filler.rest; sync --file-system /
    fallocate --length 1T /filler
    ! head --bytes 256M /dev/zero > /filler.rest
"""
# EXT4_IOC_SHUTDOWN without a flush: what has not reached the disk is lost, as in a power cut.
DROP_WRITES = (
    "import fcntl, os, sys; fcntl.ioctl(os.open(sys.argv[1], 0), 0x8004587D, bytes([2, 0, 0, 0]))"
)


class Host:
    port = 22

    def __init__(
        self,
        slot: Slot,
        network: Network,
        *,
        flavour="bare",
        driver=apt.DRIVER,
        user="root",
        user_data=None,
        disk_mb=None,
        public_keys=None,
        hostname=None,
        address=None,
        gated=False,
        disks=(),
    ):
        """Prepare the disk. Without `public_keys`, a key is made for it, in `key_file`.

        `flavour` is a name, or a function that gives the root's layers. A `gated` host runs none
        of root's commands over SSH until `set_gate(False)`.
        """
        self.address, self.user, self._network = address or network.new_address(), user, network
        self.private_address = self.address.replace("198.18.", "198.19.", 1)
        self.name, self.disks = network.link_of(self.address), []
        self._folder = slot.folder / self.name
        self.key_file = self._folder / "id_ed25519"
        self.known_hosts_file = self._folder / "known_hosts"
        self._cgroups = [top / self.name for top in cgroups_of(slot.name)]
        self._process = self._supervisor = None
        self._switch, self._powered = threading.Lock(), False
        self._environment = {
            "PATH": HOST_PATH,
            "NAME": f"{slot.name}-{self.name}",
            "FOLDER": str(self._folder),
            "LOWER": ":".join(map(str, reversed(roots.FLAVOURS.get(flavour, flavour)()))),
            "CGROUPS": " ".join(map(str, self._cgroups)),
            "ROUTER": network.router,
            "GATEWAY": network.gateway,
            "LINK": self.name,
            "ADDRESS": self.address,
        }
        for disk in disks:
            self.attach(disk)
        self._folder.mkdir()
        if public_keys is None:
            sh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "rig", "-f", self.key_file)
            public_keys = [Path(f"{self.key_file}.pub").read_text().strip()]
        self._seed(driver, user_data, public_keys, hostname or self.name)
        if gated:
            put(self._folder / f"seed{GATE_FILE}", GATE)
        megabytes = disk_mb or 200_000  # A sparse file: only what is written takes room.
        sh(
            *("mkfs.ext4", "-q", "-m0", "-O", "^has_journal,^resize_inode,sparse_super2"),
            *("-E", "nodiscard", "-N", min(megabytes * 64, 1_000_000)),
            *(self._folder / "disk.img", f"{megabytes}M"),
        )

    def _seed(self, driver, user_data, public_keys, hostname):
        seed, steps = self._folder / "seed", []
        data = seed / "var/lib/cloud/seed/nocloud"
        meta = {"instance-id": self.name, "local-hostname": hostname}
        if self.user == "root":
            meta["public-keys"] = public_keys
        else:
            keys = f"/home/{self.user}/.ssh"
            put(seed / f"etc/sudoers.d/{self.user}", f"{self.user} ALL=(ALL) NOPASSWD:ALL\n", 0o440)
            put(seed / "authorized_keys", "\n".join(public_keys) + "\n", 0o600)
            steps.append(f"useradd --create-home --shell /bin/bash {self.user}")
            steps.append(
                f"mkdir -m 700 {keys}; mv /authorized_keys {keys}; chown -R {self.user}: {keys}"
            )
        if driver:
            deb = apt.driver_package(seed, driver).name
            steps.append(f"dpkg --install /{deb}; rm /{deb}")
        put(data / "meta-data", json.dumps(meta))
        put(data / "user-data", user_data or "#cloud-config\n{}\n", 0o600)
        put(seed / "etc/hostname", f"{hostname}\n")
        put(seed / "etc/hosts", f"127.0.0.1 localhost\n127.0.1.1 {hostname}\n")
        put(seed / "etc/resolv.conf", f"nameserver {self._network.gateway}\n")
        put(seed / "etc/pip.conf", f"[global]\nindex-url = https://{PIP}/simple\n")
        put(seed / "first-boot.sh", "\n".join(steps) + "\n")

    def start(self, *, wait=True) -> None:
        """Power on, and wait until sshd and cloud-init are done starting."""
        if not self.alive:
            self._powered = True
            self._supervisor = threading.Thread(target=self._supervise, daemon=True)
            self._supervisor.start()
        if wait:
            self.wait_until_booted()

    def _supervise(self):
        while True:
            with self._switch, (self._folder / "console.log").open("ab") as log:
                if not self._powered:
                    return
                binds = " ".join(f"--bind={disk.device}:{disk.path}" for disk in self.disks)
                self._process = subprocess.Popen(
                    ["unshare", "--mount", "--net", "sh", FILES / "host/boot.sh"],
                    env=self._environment | {"DISKS": binds},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            status = self._process.wait()
            end_cgroups(self._cgroups)
            if status != REBOOTED:
                return

    @property
    def alive(self) -> bool:
        return self._supervisor is not None and self._supervisor.is_alive()

    def _init_pid(self) -> str | None:
        with contextlib.suppress(OSError):
            for pid in (self._cgroups[0] / "payload/init.scope/cgroup.procs").read_text().split():
                if "\t1\nNSpgid" in Path("/proc", pid, "status").read_text():
                    return pid
        return None

    def _is_booted(self):
        pid = self._init_pid()
        if not pid or not Path("/proc", pid, "root/run/cloud-init/result.json").is_symlink():
            return False
        return self.run("systemctl is-active ssh", check=False).returncode == 0

    def wait_until_booted(self, timeout=300) -> None:
        deadline = time.monotonic() + timeout
        while not self._is_booted():
            if not self.alive or time.monotonic() > deadline:
                console = (self._folder / "console.log").read_text(errors="replace")
                raise RigError(f"{self.name} did not boot:\n{console[-3000:]}")
            time.sleep(0.1)
        if not self.known_hosts_file.exists():
            self.known_hosts_file.write_text(f"{self.address} {self.host_key}\n")

    def kill(self) -> None:
        """Cut the power. The disk stays."""
        for disk in self.disks:
            self._drop_writes(disk)
        with self._switch:
            self._powered = False
            if self._process:
                self._process.kill()
        if self._supervisor:
            self._supervisor.join()

    def reboot(self) -> None:
        """Cut the power, and boot again. `systemctl reboot` in the host is the gentle way."""
        self.kill()
        self.start()

    def destroy(self) -> None:
        self.kill()
        for disk in list(self.disks):
            self.detach(disk)
        (self._folder / "disk.img").unlink(missing_ok=True)

    def attach(self, disk) -> None:
        """Have a `Disk` appear at its path, now and after each boot."""
        if disk.host:
            raise RigError(f"{disk.path} is attached to {disk.host.name}")
        if self.alive:
            self.wait_until_booted()
            number = Path(disk.device).stat().st_rdev
            node = f"{disk.path} b {os.major(number)} {os.minor(number)}"
            self.run(f"mkdir -p /dev/disk/by-id; mknod {node}")
        disk.host = self
        self.disks.append(disk)

    def detach(self, disk) -> None:
        """Pull a disk out, whether it is mounted or not."""
        self._drop_writes(disk)
        with contextlib.suppress(RigError):  # It may be off.
            self.run(f"umount --lazy --all-targets {disk.path}; umount {disk.path}; rm {disk.path}")
        self.disks.remove(disk)
        disk.host = None

    def _drop_writes(self, disk):
        number = Path(disk.device).stat().st_rdev
        with contextlib.suppress(RigError, OSError):  # It may be off.
            table = Path("/proc", self._running_init(), "mountinfo").read_text()
            for row in map(str.split, table.splitlines()):
                if row[2] == f"{os.major(number)}:{os.minor(number)}":
                    sh(sys.executable, "-S", "-c", DROP_WRITES, self.path(row[4]))
                    return

    def _running_init(self):
        if not (pid := self._init_pid()):
            raise RigError(f"{self.name} is not running")
        return pid

    def _enter(self, *command):
        spaces = ("--mount", "--uts", "--ipc", "--net", "--pid", "--root", "--wd")
        clean = ("env", "-i", f"PATH={HOST_PATH}", "HOME=/root", "DEBIAN_FRONTEND=noninteractive")
        return ["nsenter", "--target", self._running_init(), *spaces, *clean, *command]

    def run(self, script: str, *, check=True, input=None, timeout=120):
        """Run shell text as root. It needs neither SSH nor the link."""
        command = self._enter("bash", "-c", script)
        done = subprocess.run(
            command, input=input or "", capture_output=True, text=True, timeout=timeout
        )
        if check and done.returncode:
            tail = (done.stdout + done.stderr)[-3000:]
            raise RigError(f"{script!r} ended with {done.returncode} on {self.name}:\n{tail}")
        return done

    def path(self, path: str) -> Path:
        """A file of the running host. Beware: an absolute symlink leads out, to this machine."""
        return Path("/proc", self._running_init(), "root", path.lstrip("/"))

    @property
    def host_key(self) -> str:
        return " ".join(self.path("/etc/ssh/ssh_host_ed25519_key.pub").read_text().split()[:2])

    def accepts(self, port: int, timeout=1.0) -> bool:
        """Whether this machine can open a connection to that port."""
        try:
            socket.create_connection((self.address, port), timeout).close()
        except OSError:
            return False
        return True

    @contextlib.contextmanager
    def apt_lock(self, which="frontend"):
        command = self._enter("python3", "-c", HOLD_LOCK, APT_LOCKS[which])
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            if not holder.stdout.readline():
                raise RigError(f"could not take {APT_LOCKS[which]} on {self.name}")
            yield

    @contextlib.contextmanager
    def link_cut(self, *, reset=False):
        """Packets vanish. With `reset`, open connections break at once and new ones are refused."""
        if reset:
            self.run(f"ss --kill --tcp state connected src {self.address}")
        self._network.set_cut(self.address, "reset" if reset else "drop")
        try:
            yield
        finally:
            self._network.set_cut(self.address, None)

    def meter_ssh(self, *, stall_after: int | None = None) -> None:
        """Count `ssh_bytes` from now. Past `stall_after`, nothing arrives until the next call."""
        self._network.meter_ssh(self.address, stall_after=stall_after)

    @property
    def ssh_bytes(self) -> int:
        return self._network.ssh_bytes(self.address)

    @contextlib.contextmanager
    def disk_full(self):
        """Every free block is taken, without being written."""
        self.run(FILL_DISK)
        try:
            yield
        finally:
            if self.alive:
                self.run("rm /filler /filler.rest; sync --file-system /")

    def set_gate(self, shut: bool) -> None:
        """While it is shut, each command of root's over SSH prints a plea to wait, and exits 0."""
        change = f"cat > {GATE_FILE}" if shut else f"rm {GATE_FILE}"
        self.run(f"{change}; systemctl reset-failed ssh; systemctl restart ssh", input=GATE)

    def change_machine_id(self) -> None:
        """As a first-boot script may. `journalctl` then finds no files until journald restarts."""
        self.run("journalctl --flush; umount /etc/machine-id; systemd-id128 new > /etc/machine-id")

    def set_driver(self, version: str | None) -> None:
        """Install and load this driver in place of the present one. None leaves no driver."""
        self.run(
            "dpkg-query -Wf '${Package}\\n' | grep ^nvidia-driver- | xargs -r dpkg --purge; "
            "rm -rf /dev/nvidia* /proc/driver/nvidia"
        )
        if version:
            deb = f"/run/{apt.driver_package(self.path('/run'), version).name}"
            self.run(f"dpkg --install {deb} && rm {deb} && /usr/lib/nvidia/module")
