"""Runs on a host every five minutes: asks Certbot when that is due, serves the result, and reports.

It needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import html
import json
import os
import re
import shutil
import socket
import ssl
import subprocess
import time
import urllib.request
from dataclasses import asdict, dataclass, field
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

HOUR = 3600
# Let's Encrypt allows five failed validations an hour.
MOST_FAILURES_AN_HOUR = 4
_FIRST_PAUSE, _LONGEST_PAUSE, _BETWEEN_CHECKS = HOUR / 4, 4 * HOUR, 6 * HOUR
_BETWEEN_MESSAGES = 24 * HOUR
_SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
_CHATTER = re.compile(r"Saving debug log|Ask for help|An unexpected error|Requesting a|Renewing an")


class Life(NamedTuple):
    start: float
    end: float


@dataclass
class State:
    """What one run leaves for the next."""

    id: str = ""
    next_try: float = 0
    cause: str = ""
    """Why the last try failed, if it did."""
    pause: float = 0
    failures: list[float] = field(default_factory=list)
    resolved: list[str] = field(default_factory=list)
    told: float = 0

    def may_try(self, now: float, *, at_once: bool) -> bool:
        self.failures = [when for when in self.failures if now - HOUR < when <= now]
        due = at_once or not now < self.next_try <= now + _BETWEEN_CHECKS
        return due and len(self.failures) < MOST_FAILURES_AN_HOUR

    def failed(self, now: float, cause: str) -> None:
        self.cause, self.pause = cause, min(max(2 * self.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.failures.append(now)
        self.next_try = now + self.pause
        if len(self.failures) >= MOST_FAILURES_AN_HOUR:
            self.next_try = max(self.next_try, self.failures[0] + HOUR)

    def succeeded(self, now: float, life: Life) -> None:
        self.cause, self.pause = "", 0
        self.next_try = now + min(_BETWEEN_CHECKS, (life.end - now) / 8)


class Keeper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config: dict[str, Any] = json.loads((folder / "keeper/config.json").read_text())
        self._name: str = self._config["name"]
        self._served = folder / "served" / self._config["id"]
        self._trusted = folder / "trusted.pem"

    def run(self) -> None:
        asked = self._folder / "asked"
        at_once = asked.exists()
        asked.unlink(missing_ok=True)
        roots = (_SYSTEM_ROOTS, self._folder / "keeper/roots.pem")
        _write(self._trusted, "".join(path.read_text() for path in roots))
        state = self._state()
        self._obtain(state, at_once=at_once)
        life = self._serve()
        message = self._message(state, life)
        self._tell(state, message)
        _write(self._folder / "state.json", json.dumps(asdict(state)))
        report = {"name": self._name, "expires": life and life.end, "checked": time.time()}
        _write(self._folder / "report.json", json.dumps({**report, "message": message}))

    def _state(self) -> State:
        try:
            state = State(**json.loads((self._folder / "state.json").read_text()))
        except (OSError, ValueError, TypeError):
            state = State()
        return state if state.id == self._config["id"] else State(self._config["id"])

    def _obtain(self, state: State, *, at_once: bool) -> None:
        """Certbot keeps a certificate that is not due, and decides when one is."""
        now, certbot = time.time(), self._folder / "venv/bin/certbot"
        resolved = _addresses(self._name)
        # A corrected record need not wait for the pause to end.
        at_once = at_once or (bool(state.cause) and resolved != state.resolved)
        state.resolved = resolved
        if not resolved:
            state.next_try = now
            state.cause = f"{self._name} has no address in the DNS. {self._point_it()}"
        elif not certbot.exists():
            state.next_try, state.cause = now, "Certbot is not installed. Run `pulumi up`."
        elif state.may_try(now, at_once=at_once):
            done = self._as_certbot(str(certbot), *self._options())
            print(done.stdout)
            if done.returncode:
                state.failed(now, self._explained(done.stdout, resolved))
            elif life := self._life(self._issued()):
                state.succeeded(now, life)
            else:
                state.failed(
                    now,
                    "The certificate that was issued is not valid on the server. "
                    "Check the server's clock, and `acmeRoot` if it is set.",
                )

    def _options(self) -> list[str]:
        own = self._folder / "certbot"
        # Let's Encrypt issues for an address only under this profile.
        address = ["--required-profile", "shortlived", "--ip-address"]
        return [
            *("certonly", "--standalone", "--non-interactive", "--keep-until-expiring"),
            *("--agree-tos", "--register-unsafely-without-email", "--max-log-backups", "30"),
            *("--server", self._config["directory"], "--cert-name", self._config["id"]),
            *(f"--{kind}-dir={own / kind}" for kind in ("config", "work", "logs")),
            *(["--domain"] if self._config["isDomain"] else address),
            self._name,
        ]

    def _explained(self, output: str, resolved: list[str]) -> str:
        details = re.findall(r"^\s*Detail: (.*)", output, re.MULTILINE)
        lines = [line for line in output.splitlines() if line.strip() and not _CHATTER.match(line)]
        said = f"Certbot says: {' '.join(details or lines[-2:]).rstrip('.')[:500]}."
        if not details:
            return said
        if self._config["isDomain"] and set(resolved) - _expected(self._config["address"]):
            return f"{self._name} points at {', '.join(resolved)}. {self._point_it()} {said}"
        return f"Port 80 of the server must be open to everyone. {said}"

    def _point_it(self) -> str:
        return f"Point it at this server, {self._config['address']}, and at no other address."

    def _issued(self) -> str:
        """Read as Certbot's user, who could have made links of these files."""
        live = self._folder / "certbot/config/live" / self._config["id"]
        return self._as_certbot(
            "cat", str(live / "fullchain.pem"), str(live / "privkey.pem")
        ).stdout

    def _life(self, pem: str) -> Life | None:
        """`None` unless clients would trust it until the next run."""
        draft = self._folder / "keeper/draft.pem"
        _write(draft, pem, 0o600)
        try:
            dates = _run("openssl", "x509", "-noout", "-dates", "-in", str(draft))
            if dates.returncode:
                return None
            life = Life(*map(ssl.cert_time_to_seconds, re.findall(r"=(.*)", dates.stdout)))
            soon = int(time.time() + min(600, (life.end - life.start) / 10))
            trust = ("-CAfile", str(self._trusted), "-untrusted", str(draft), "-attime", str(soon))
            return None if _run("openssl", "verify", *trust, str(draft)).returncode else life
        finally:
            draft.unlink()

    def _serve(self) -> Life | None:
        """The newest certificate that is valid. Without one, the gateway shows the stack's own."""
        file, choice = self._served / "identity.pem", self._served / "choice.conf"
        for folder in (self._served.parent, self._served):
            folder.mkdir(0o750, exist_ok=True)
            shutil.chown(folder, group=self._config["gatewayUser"])
        pem = self._issued()
        if life := self._life(pem):
            _write(file, pem, 0o640, self._config["gatewayUser"])
        elif file.exists():
            life = self._life(file.read_text())
        if bool(life) != choice.exists():
            if life:
                _write(choice, f'"~*{self._config["shownTo"]}" {file};\n')
            else:
                choice.unlink()
            _run("systemctl", "reload", self._config["gatewayUnit"])
        return life

    def _message(self, state: State, life: Life | None) -> str:
        if life and not state.cause:
            return ""
        outcome = (
            f"The public certificate for {self._name} could not be renewed, and expires at "
            f"{_moment(life.end)}."
            if life
            else f"The server has no public certificate for {self._name}, so only clients that "
            "have the stack's `caCert` trust it."
        )
        soon = state.next_try <= time.time() + 300
        when = "within five minutes" if soon else f"at {_moment(state.next_try)}"
        return " ".join(filter(None, (outcome, state.cause, f"The server tries again {when}.")))

    def _tell(self, state: State, message: str) -> None:
        """Once a day while it fails, and once when that ends."""
        now = time.time()
        if message and abs(now - state.told) > _BETWEEN_MESSAGES:
            state.told = now if self._post(message) else 0
        elif state.told and not message:
            mended = f"The public certificate for {self._name} is in order."
            state.told = 0 if self._post(mended) else state.told

    def _post(self, text: str) -> bool:
        print(text)
        if not (url := self._config["notifyUrl"]):
            return True
        # Slack reads `<!channel>` as markup, and the text quotes whoever has the domain.
        body = json.dumps({"text": html.escape(f"tritonup: {text}", quote=False)}).encode()
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        try:
            urllib.request.urlopen(request, timeout=10).close()
        except (OSError, ValueError, HTTPException) as error:
            print(f"`notifyUrl` did not take a message: {type(error).__name__}.")
            return False
        return True

    def _as_certbot(self, *command: str) -> subprocess.CompletedProcess[str]:
        user, may = self._config["user"], "-all,+net_bind_service"
        return _run(
            *("timeout", "300", "setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"),
            *(f"--inh-caps={may}", "--ambient-caps=+net_bind_service", "--no-new-privs"),
            *("env", f"REQUESTS_CA_BUNDLE={self._trusted}", "HOME=/nonexistent", *command),
        )


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace", check=False
    )


def _addresses(name: str) -> list[str]:
    try:
        return sorted({str(found[4][0]) for found in socket.getaddrinfo(name, None)})
    except OSError:
        return []


def _expected(address: str) -> set[str]:
    """Debian gives a host's own name the second of these."""
    return {*_addresses(address), "127.0.1.1"}


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def _write(path: Path, text: str, mode: int = 0o644, group: str = "root") -> None:
    """At once, and only if it differs."""
    if path.exists() and path.read_text() == text:
        return
    draft = path.with_suffix(".new")
    with open(draft, "w", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        shutil.chown(draft, group=group)
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


if __name__ == "__main__":
    Keeper(Path(__file__).parents[1]).run()
