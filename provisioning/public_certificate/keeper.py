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
_FIRST_PAUSE, _LONGEST_PAUSE = HOUR / 4, 4 * HOUR
_BETWEEN_MESSAGES = 24 * HOUR
_SYSTEM_ROOTS = Path("/etc/ssl/certs/ca-certificates.crt")
_CHATTER = re.compile(r"Saving debug log|Ask for help|An unexpected error|Requesting a|Account reg")
_NOT_VALID = (
    "The one that was issued is not valid there. Check the server's clock, and any `acmeRoot`."
)


class Life(NamedTuple):
    start: float
    end: float

    @property
    def length(self) -> float:
        return self.end - self.start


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
        due = at_once or not now < self.next_try <= now + _LONGEST_PAUSE
        return due and len(self.failures) < MOST_FAILURES_AN_HOUR

    def failed(self, now: float, cause: str) -> None:
        self.cause, self.pause = cause, min(max(2 * self.pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        self.failures.append(now)
        self.next_try = now + self.pause
        if len(self.failures) >= MOST_FAILURES_AN_HOUR:
            self.next_try = max(self.next_try, self.failures[0] + HOUR)

    def succeeded(self) -> None:
        self.cause, self.pause, self.next_try = "", 0, 0


class Keeper:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config: dict[str, Any] = json.loads((folder / "keeper/config.json").read_text())
        self._name: str = self._config["name"]
        self._served = folder / "served" / self._config["id"]
        self._issued = self._served / "issued.pem"
        self._trusted = folder / "trusted.pem"

    def run(self) -> None:
        asked = self._folder / "asked"
        at_once = asked.exists()
        asked.unlink(missing_ok=True)
        roots = (_SYSTEM_ROOTS, self._folder / "keeper/roots.pem")
        _write(self._trusted, "".join(path.read_text() for path in roots))
        for folder in (self._served.parent, self._served):
            folder.mkdir(0o750, exist_ok=True)
            shutil.chown(folder, group=self._config["gatewayUser"])
        state = self._state()
        if self._is_due():
            self._obtain(state, at_once=at_once)
        else:
            state.succeeded()
        life = self._serve(state)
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

    def _is_due(self) -> bool:
        """At half its life. Even by a wrong clock, few enough are asked for."""
        if not (life := _life_of(self._issued)):
            return True
        now = time.time()
        just_issued = 0 <= now - self._issued.stat().st_mtime < life.length / 4
        return now >= life.start + life.length / 2 and not just_issued

    def _obtain(self, state: State, *, at_once: bool) -> None:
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
            done = self._ask(certbot)
            print(done.stdout)
            if done.returncode:
                state.failed(now, self._explained(done.stdout, resolved))
            else:
                state.succeeded()

    def _ask(self, certbot: Path) -> subprocess.CompletedProcess[str]:
        """With a request of our own making, so that Certbot never has the key."""
        own, request = self._folder / "certbot", self._folder / "request.pem"
        key, kind = self._folder / "keeper/key.pem", "DNS" if self._config["isDomain"] else "IP"
        made = _run(
            *("openssl", "req", "-new", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", "/", "-addext", f"subjectAltName={kind}:{self._name}"),
            *("-keyout", str(key), "-out", str(request)),
        )
        if made.returncode:
            return made
        files = {part: str(own / f"{part}.pem") for part in ("cert", "chain", "fullchain")}
        self._as_certbot("rm", "-f", *files.values())
        done = self._as_certbot(
            *(str(certbot), "certonly", "--standalone", "--non-interactive", "--agree-tos"),
            *("--register-unsafely-without-email", "--max-log-backups", "30"),
            *("--server", self._config["directory"], "--csr", str(request)),
            *(f"--{part}-dir={own / part}" for part in ("config", "work", "logs")),
            *(f"--{part}-path={path}" for part, path in files.items()),
            # Let's Encrypt issues for an address only under this profile.
            *(["--required-profile", "shortlived"] if kind == "IP" else []),
        )
        if not done.returncode:
            # Read as Certbot's user, who could have made it a link.
            chain = self._as_certbot("cat", files["fullchain"]).stdout
            _write(self._issued, chain + key.read_text(), 0o600)
        key.unlink()
        return done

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

    def _trusted_life(self, file: Path) -> Life | None:
        """`None` unless clients would trust it until the next run."""
        if not (life := _life_of(file)):
            return None
        soon = int(time.time() + min(600, life.length / 10))
        trust = ("-CAfile", str(self._trusted), "-untrusted", str(file), "-attime", str(soon))
        return None if _run("openssl", "verify", *trust, str(file)).returncode else life

    def _serve(self, state: State) -> Life | None:
        """The newest certificate that is valid. Without one, the gateway shows the stack's own."""
        file, choice = self._served / "identity.pem", self._served / "choice.conf"
        if life := self._trusted_life(self._issued):
            _write(file, self._issued.read_text(), 0o640, self._config["gatewayUser"])
        else:
            life = self._trusted_life(file)
            state.cause = state.cause or _NOT_VALID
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
        if state.cause == _NOT_VALID:
            return f"{outcome} {state.cause}"
        soon = state.next_try <= time.time() + 300
        when = "within five minutes" if soon else f"at {_moment(state.next_try)}"
        return f"{outcome} {state.cause} The server tries again {when}."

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


def _life_of(file: Path) -> Life | None:
    dates = _run("openssl", "x509", "-noout", "-dates", "-in", str(file))
    if dates.returncode:
        return None
    return Life(*map(ssl.cert_time_to_seconds, re.findall(r"=(.*)", dates.stdout)))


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
