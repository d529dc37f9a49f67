"""Have a host get a certificate that every client trusts, and renew it with no laptop.

The gateway shows it for one name. For any other, and whenever there is no valid one, it shows
the certificate from the stack's own CA.
"""

import hashlib
import json
import re
import shlex
import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from provisioning import apt, layout, templates
from provisioning.credentials import Certified
from provisioning.remote import HostUnreachableError, Remote
from tritonup.errors import DeployError
from tritonup.ops.certificate import CertificateStatus
from tritonup.progress import OnProgress
from tritonup.settings.certificate import LETS_ENCRYPT

FOLDER = f"{layout.ROOT}/certificate"
REPORT_FILE = f"{FOLDER}/report.json"
SERVICE, TIMER = "tritonup-certificate.service", "tritonup-certificate.timer"
USER = "tritonup-certbot"

_HERE = Path(__file__).parent
_IN_LETS_ENCRYPTS_ROOTS = b"ISRG"
_KEEPER_SECONDS = 900


@dataclass(frozen=True)
class PublicCertificate:
    """Which certificate a gateway is to have."""

    address: str
    domain: str = ""
    directory: str = LETS_ENCRYPT
    root: str = ""
    """That of another `directory`, as PEM."""

    @classmethod
    def from_props(cls, props: Mapping[str, Any]) -> Self | None:
        """From the inputs of a resource. `None` if they ask for no public certificate."""
        if not (asked := props.get("publicCertificate")):
            return None
        domain, root = asked.get("domain") or "", asked.get("root") or ""
        return cls(props["address"], domain, asked["directory"], root)

    @property
    def name(self) -> str:
        return self.domain or self.address

    @property
    def id(self) -> str:
        """Names its files, so that no gateway shows one that was issued for other settings."""
        return hashlib.sha256(f"{self.name} {self.directory} {self.root}".encode()).hexdigest()[:16]

    @property
    def shown_to(self) -> str:
        """A pattern for the address that a client called, a space, and the name that it asked for.

        A client that calls an address names nothing. Tunnels end at loopback.
        """
        return rf"\s{re.escape(self.domain)}$" if self.domain else r"^(?!(127\.0\.0\.1|::1)\s)"


def roots(root: str = "") -> str:
    """What a public certificate leads to: `root`, or else the roots of Let's Encrypt."""
    if root:
        return root
    from requests.utils import DEFAULT_CA_BUNDLE_PATH  # Slow to import.

    known = ssl.create_default_context(cafile=DEFAULT_CA_BUNDLE_PATH)
    return "".join(
        ssl.DER_cert_to_PEM_cert(der)
        for der in sorted(known.get_ca_certs(binary_form=True))
        if _IN_LETS_ENCRYPTS_ROOTS in der
    )


def nginx_choice(wanted: PublicCertificate, own: Certified) -> str:
    """The part of the gateway's config that chooses between the two certificates."""
    return _text("choice.conf", own=own.certificate + own.private_key, id=wanted.id)


def ensure(
    remote: Remote,
    wanted: PublicCertificate,
    *,
    port: int,
    rented: bool,
    notify_url: str | None = None,
    report: OnProgress,
) -> CertificateStatus:
    """On a host whose gateway runs with `wanted`. A certificate that is not due is kept.

    That none can be had is no error, since the gateway serves on and the host keeps trying. It is
    reported as a warning.
    """
    config = {
        "name": wanted.name,
        "address": wanted.address,
        "isDomain": bool(wanted.domain),
        "directory": wanted.directory,
        "id": wanted.id,
        "shownTo": wanted.shown_to,
        "notifyUrl": notify_url,
        "user": USER,
        "gatewayUser": layout.GATEWAY_USER,
        "gatewayUnit": layout.GATEWAY_UNIT,
    }
    files = {name: _text(name) for name in (SERVICE, TIMER, "remove.sh")}
    files |= {name: _source(name) for name in ("keeper.py", "requirements.txt")}
    files |= {"config.json": json.dumps(config), "roots.pem": roots(wanted.root)}
    remote.write_folder(f"{FOLDER}/keeper", files)
    try:
        _install_certbot(remote, report)
    except HostUnreachableError:
        raise
    except DeployError as error:
        report(f"Warning: {error}")
    report(f"Checking the public certificate for {wanted.name}")
    script = _text("start.sh", rented=int(rented))
    remote.run(script, doing="start the renewal of certificates", timeout=_KEEPER_SECONDS)
    if not (found := status(remote)):
        raise DeployError(f"The host wrote no report. See `journalctl --unit {SERVICE}` there.")
    if found.served:
        _prove(remote, wanted, port)
    report(f"Warning: {found}" if found.problem else str(found))
    return found


def status(remote: Remote) -> CertificateStatus | None:
    """`None` unless the host keeps a public certificate, now and after a boot."""
    running = f"systemctl is-active --quiet {TIMER} && systemctl is-enabled --quiet {TIMER}"
    done = remote.run(f"{running} && cat {REPORT_FILE}", doing="ask for the status", check=False)
    return CertificateStatus.parse(done.stdout, time.time())


def remove(remote: Remote) -> None:
    """Stop showing and renewing it. Its file stays, since few are issued in a week."""
    remote.run(_text("remove.sh"), doing="stop the renewal of certificates", timeout=120)


def requirements() -> list[str]:
    """What pip installs on the host."""
    return [line for line in _source("requirements.txt").splitlines() if line[0] != "#"]


def digest() -> str:
    """Changes with anything that `ensure` installs, but for its arguments."""
    names = sorted(path.name for path in _HERE.glob("[!_.]*.*"))
    return hashlib.sha256("\0".join(map(_source, names)).encode()).hexdigest()[:12]


def _install_certbot(remote: Remote, report: OnProgress) -> None:
    if not remote.run(_text("is-installed.sh"), doing="look for Certbot", check=False).code:
        return
    report("Installing Certbot")
    if remote.run("python3 -c 'import ensurepip'", doing="look for venv", check=False).code:
        apt.install(remote, ["python3-venv"], protected=(), report=report)
    doing = "install Certbot, which needs Python 3.10 or newer"
    remote.run(_text("install.sh"), doing=doing, timeout=600)


def _prove(remote: Remote, wanted: PublicCertificate, port: int) -> None:
    """As a client that trusts only the public roots. Without a key, any answer will do."""
    host = f"[{wanted.name}]" if ":" in wanted.name else wanted.name
    script = _text("prove.sh", url=shlex.quote(f"https://{host}:{port}/"))
    remote.run(script, doing="reach the gateway with the public certificate", timeout=90)


def _text(name: str, **values: object) -> str:
    names = {"FOLDER": FOLDER, "SERVICE": SERVICE, "TIMER": TIMER, "USER": USER}
    return templates.render(str(_HERE / name), **names, **values)


def _source(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")
