"""Let's Encrypt's own test CA, from Debian. It validates for real, against the rig's DNS and hosts.

This version knows no profiles and suggests no time for a renewal.
"""

import json
import os
import re
import subprocess

import requests

from provisioning import credentials
from tests.rig.cache import put
from tests.support.triton import free_ports, wait_for


class Pebble:
    """A context manager. Each one has a new root, and issues for `seconds`."""

    def __init__(self, rig, *, seconds=160 * 3600):
        self._rig, self._seconds, self._folder = rig, seconds, rig.new_workdir()
        self._port = free_ports()
        self.directory = f"https://{rig.address}:{self._port}/dir"

    def __enter__(self):
        address, folder, authority = self._rig.address, self._folder, credentials.new_authority()
        identity = credentials.new_server_certificate(authority, [address])
        config = {
            "listenAddress": f"{address}:{self._port}",
            "managementListenAddress": f"{address}:{self._port + 1}",
            "certificate": str(put(folder / "certificate.pem", identity.certificate)),
            "privateKey": str(put(folder / "key.pem", identity.private_key)),
            "httpPort": 80,
            "tlsPort": 443,
            "certificateValidityPeriod": self._seconds,
        }
        put(folder / "config.json", json.dumps({"pebble": config}))
        # Each order is validated anew, and no nonce is refused by chance.
        steady = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_AUTHZREUSE": "0", "PEBBLE_WFE_NONCEREJECT": "0"}
        dns = f"{self._rig.services.dns_address}:53"
        with (folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                ["pebble", "-config", folder / "config.json", "-dnsserver", dns],
                env={"PATH": os.environ["PATH"], **steady},
                stdout=log,
                stderr=log,
            )
        try:
            self.root = wait_for(lambda: self._root(put(folder / "ca.pem", authority.certificate)))
        except BaseException:
            self.__exit__()
            raise
        self.root_file = put(folder / "root.pem", self.root)
        self.settings = {
            "certificate": "public",
            "acmeDirectory": self.directory,
            "acmeRoot": self.root + authority.certificate,
        }
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    @property
    def orders(self):
        return self._count("Added order")

    @property
    def issued(self):
        return self._count("Issued certificate")

    def _count(self, words):
        return len(re.findall(words, (self._folder / "log").read_text()))

    def _root(self, ca_file):
        with requests.Session() as session:
            session.trust_env = False
            url = f"https://{self._rig.address}:{self._port + 1}/roots/0"
            try:
                return session.get(url, verify=str(ca_file), timeout=5).text
            except requests.ConnectionError:
                return None
