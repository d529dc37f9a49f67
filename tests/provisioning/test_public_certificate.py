"""The real Certbot, nginx and systemd on a test host, against the real Pebble. No Triton runs."""

import http.client
import json
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from provisioning import credentials, gateway, host_claim, layout, public_certificate
from provisioning.connection import connect
from provisioning.public_certificate import FOLDER, SERVICE, TIMER, USER, PublicCertificate, keeper
from provisioning.versions import version_of
from tests.provisioning.served_host import CLAIM, access_to
from tests.rig.pebble import Pebble
from tests.support.triton import wait_for
from tritonup.ops.certificate import CertificateStatus
from tritonup.settings.host import EVERYWHERE

integration, exhaustive = pytest.mark.integration, pytest.mark.exhaustive

DOMAIN = "llm.rig.test"
TICKS = f"""
import http.server, time
class Ticks(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        while "stream" in self.path:
            self.wfile.write(b"tick\\n")
            time.sleep(0.05)
http.server.ThreadingHTTPServer(("127.0.0.1", {layout.HTTP_PORT}), Ticks).serve_forever()
"""
OFTEN = f"""
    mkdir -p /run/systemd/system/{TIMER}.d
    printf '[Timer]\\nOnUnitInactiveSec=1\\n' > /run/systemd/system/{TIMER}.d/often.conf
    systemctl daemon-reload; systemctl restart {TIMER}
"""


class Door:
    """A host with the gateway alone, in front of a server that streams."""

    def __init__(self, host):
        self.host, self.authority, self.said = host, credentials.new_authority(), []
        identity = credentials.new_server_certificate(self.authority, [host.address, DOMAIN])
        key, ca_cert = credentials.new_api_key(), self.authority.certificate
        self.gateway = gateway.Gateway(host.address, 8000, EVERYWHERE, key, ca_cert, identity)
        host.run("cat > /run/ticks.py; systemd-run python3 /run/ticks.py", input=TICKS)

    def up(self, pebble, domain="", notify_url=None):
        root = pebble.settings["acmeRoot"]
        wanted = PublicCertificate(self.host.address, domain, pebble.directory, root)
        with connect(access_to(self.host)) as remote:
            host_claim.claim(remote, CLAIM)
            remote.take_over()
            if self.gateway.public != wanted:
                self.gateway = replace(self.gateway, public=wanted)
                gateway.install(remote, files := self.gateway.service_files(ipv6=False))
                gateway.switch(remote, version_of(files))
            return public_certificate.ensure(
                remote,
                wanted,
                port=8000,
                rented=True,
                notify_url=notify_url,
                report=self.said.append,
            )

    def link(self, root, name=None, port=8000):
        """A stock client that trusts `root` alone, and finds `name` at the host."""
        link = http.client.HTTPSConnection(name or self.host.address, port, timeout=30)
        link.sock = ssl.create_default_context(cadata=root).wrap_socket(
            socket.create_connection((self.host.address, port), 30), server_hostname=link.host
        )
        link.auto_open = False
        return link

    def get(self, link, path):
        link.request("GET", path, headers={"authorization": f"Bearer {self.gateway.api_key}"})
        return link.getresponse()

    def serial(self, root, name=None):
        """`None` if such a client refuses the certificate."""
        try:
            with closing(self.link(root, name)) as link:
                return link.sock.getpeercert()["serialNumber"]
        except ssl.SSLCertVerificationError:
            return None

    def status(self, root):
        with closing(self.link(root, port=8002)) as link:
            return CertificateStatus.parse(self.get(link, "/certificate").read(), time.time())

    def tick(self):
        self.host.run(f"systemctl start {SERVICE}")

    @contextmanager
    def ticking_often(self):
        self.host.run(OFTEN)
        try:
            yield
        finally:
            self.host.run(f"rm -r /run/systemd/system/{TIMER}.d; systemctl daemon-reload")


@pytest.fixture(scope="module")
def door(rig):
    return Door(rig.host(flavour="preinstalled", driver=None))


@pytest.fixture
def pebble(rig):
    with Pebble(rig) as started:
        yield started


@pytest.fixture
def webhook(rig):
    class Inbox(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.texts.append(json.loads(body)["text"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer((rig.address, 0), Inbox) as server:
        server.texts, server.url = [], f"http://{rig.address}:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def port_80_taken(host):
    host.run("systemctl stop nginx; systemd-run --unit other python3 -m http.server -d /srv 80")
    try:
        wait_for(lambda: host.accepts(80))
        yield
    finally:
        host.run("systemctl stop other")


@integration
def test_an_address_gets_one_certificate_that_a_stock_client_trusts(door, pebble):
    found = door.up(pebble)
    assert (found.served, found.problem) == (True, None), door.said
    assert (serial := door.serial(pebble.root))
    assert door.status(pebble.root) == found
    # This Pebble takes no notice of the profile, without which Let's Encrypt refuses an address.
    log = door.host.run(f"cat {FOLDER}/certbot/logs/letsencrypt.log").stdout
    assert '"profile": "shortlived"' in log
    assert not door.host.accepts(80)
    # Tunnels end at loopback, which no public certificate can name.
    door.host.run(f"curl --cacert {layout.RUN}/gateway/ca.pem https://127.0.0.1:8000/")
    for secret in (f"{FOLDER}/keeper/config.json", f"{layout.RUN}/gateway/keys.conf"):
        assert "denied" in door.host.run(f"runuser -u {USER} cat {secret}", check=False).stderr
    served = f"{FOLDER}/served/{door.gateway.public.id}/identity.pem"
    assert "denied" in door.host.run(f"runuser -u nobody cat {served}", check=False).stderr

    door.up(pebble)
    assert (door.serial(pebble.root), pebble.orders) == (serial, 1)


@integration
@exhaustive
def test_the_host_renews_by_itself_under_requests_and_a_stream(rig, door):
    with Pebble(rig, seconds=60) as pebble:
        door.up(pebble)
        first, done = door.serial(pebble.root), threading.Event()

        def ask_on_one_connection():
            with closing(door.link(pebble.root, port=8002)) as link:
                while not done.wait(0.01):
                    assert door.get(link, "/certificate").read()

        def ask_on_new_connections():
            while not done.wait(0.05):
                with closing(door.link(pebble.root)) as link:
                    assert door.get(link, "/v2/health/live").status == 200

        def read_a_stream():
            with closing(door.link(pebble.root)) as link, door.get(link, "/v2?stream") as stream:
                while not done.is_set():
                    assert stream.readline() == b"tick\n"

        with ThreadPoolExecutor(3) as pool, door.ticking_often():
            clients = [*map(pool.submit, (ask_on_one_connection, ask_on_new_connections))]
            clients.append(pool.submit(read_a_stream))
            try:
                wait_for(lambda: door.serial(pebble.root) not in (first, None), 60)
                time.sleep(1)
            finally:
                done.set()
        assert [client.result() for client in clients] == [None] * 3
        assert pebble.issued == 2


@integration
@exhaustive
def test_a_failed_renewal_is_reported_before_the_expiry_and_then_mended(rig, door, webhook):
    own = door.authority.certificate
    with Pebble(rig, seconds=70) as pebble:
        door.up(pebble, notify_url=webhook.url)
        first = door.serial(pebble.root)
        with port_80_taken(door.host), door.ticking_often():
            wait_for(lambda: webhook.texts, 60)
            problem = wait_for(lambda: door.status(pebble.root).problem, 5)
            assert door.serial(pebble.root) == first
            assert webhook.texts == [f"tritonup: {problem}"]
            assert "could not be renewed, and expires at" in problem and "port 80" in problem

            wait_for(lambda: door.serial(own), 60)
            wait_for(lambda: not door.status(own).served, 5)
            assert (pebble.orders, len(webhook.texts)) == (2, 1)
        assert door.up(pebble, notify_url=webhook.url).problem is None
        assert door.serial(pebble.root) not in (first, None)
        assert "is in order" in webhook.texts[1]
    assert "secret-path" not in door.host.run("journalctl --output cat").stdout


@integration
@exhaustive
def test_a_domain_that_points_elsewhere_costs_few_tries_and_works_once_it_is_corrected(
    rig, door, pebble
):
    own, records = door.authority.certificate, rig.services.records
    records.pop(DOMAIN, None)
    found = door.up(pebble, DOMAIN)
    assert not found.served and pebble.orders == 0
    assert f"has no address in the DNS. Point it at this server, {door.host.address}" in str(found)
    assert door.said[-1] == f"Warning: {found}"
    assert door.serial(own, DOMAIN)

    records[DOMAIN] = rig.services.dns_address
    door.tick()
    door.tick()
    assert f"points at {records[DOMAIN]}. Point it at" in door.status(own).problem
    assert pebble.orders == 1

    records[DOMAIN] = door.host.address
    door.tick()
    assert wait_for(lambda: door.serial(pebble.root, DOMAIN.upper()), 10)
    assert door.status(own).problem is None  # By its address it still has the stack's own.


@integration
@exhaustive
def test_many_ups_stay_under_the_limit_on_failures(door, pebble):
    with port_80_taken(door.host):
        for _ in range(6):
            assert not door.up(pebble).served
    assert pebble.orders == 4


@integration
@exhaustive
def test_a_certificate_that_leads_to_another_root_is_not_shown_or_asked_for_again(door, pebble):
    pebble.settings["acmeRoot"] = pebble.settings["acmeRoot"].removeprefix(pebble.root)
    for _ in range(2):
        assert "Check the server's clock, and any `acmeRoot`" in door.up(pebble).problem
    assert door.serial(door.authority.certificate) and pebble.issued == 1


@integration
@exhaustive
def test_turning_it_off_and_on_again_takes_no_new_certificate(door, pebble):
    door.up(pebble)
    serial = door.serial(pebble.root)
    with connect(access_to(door.host)) as remote:
        public_certificate.remove(remote)
        assert public_certificate.status(remote) is None
    assert wait_for(lambda: door.serial(door.authority.certificate), 10)
    assert door.host.run("ls /etc/systemd/system").stdout.count("certificate") == 0
    door.up(pebble)
    assert (door.serial(pebble.root), pebble.orders) == (serial, 1)


def test_no_hour_has_five_failures_and_the_tries_never_end():
    for asks_every in (1, 3, 10**9):
        state, tries = keeper.State(), []
        for minute in range(1, 80 * 60):
            if state.may_try(minute * 60, at_once=minute % asks_every == 0):
                state.failed(minute * 60, "refused")
                tries.append(minute)
        assert all(fifth - first >= 60 for first, fifth in zip(tries, tries[4:], strict=False))
        assert len(tries) >= 20


def test_lets_encrypts_roots_are_found_and_no_others():
    trusted = ssl.create_default_context(cadata=public_certificate.roots()).get_ca_certs()
    names = {dict(part for [part] in one["subject"])["commonName"] for one in trusted}
    assert {"ISRG Root X1", "ISRG Root X2"} <= names
    assert len(names) < 6


def test_a_report_that_has_grown_old_is_a_problem():
    text = json.dumps({"name": DOMAIN, "expires": 10**6, "checked": 0, "message": ""})
    assert CertificateStatus.parse(text, 600).problem is None
    assert "will not renew it" in CertificateStatus.parse(text, 86400).problem
    assert CertificateStatus.parse("<html>404</html>", 0) is None
