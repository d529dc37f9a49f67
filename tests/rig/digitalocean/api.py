"""A stand-in for DigitalOcean's API: one account, with the service's refusals, pages and delays."""

import contextlib
import copy
import itertools
import json
import secrets
import socket
import threading
import time
from datetime import UTC, datetime
from email.utils import format_datetime
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.rig.apt import DRIVER
from tests.rig.digitalocean import catalog, droplets, firewalls, volumes
from tests.rig.digitalocean.protocol import ROUTES, WITH_DROPLETS, ApiError, Request, found
from tests.rig.web import Reply, Server

FULL_ACCESS = "*"


class DigitalOcean:
    """With a network and `new_host`, droplets boot real hosts. Without, they are only records."""

    def __init__(self, network=None, new_host=None):
        self.droplets, self.keys, self.firewalls, self.tags = {}, {}, {}, set()
        self.sizes, self.user_data, self.requests = catalog.sizes(), {}, []
        self.volumes, self._disks = {}, {}
        self.flavour, self.driver, self.disk_mb = "bare", DRIVER, None
        self.gpu_limit, self.out_of_stock = 64, set()
        self.month_to_date_usage, self.account_balance = "0.00", "0.00"
        self.create_delay = self.delete_delay = 1.0
        self.clock_offset = 0  # The seconds by which its clock is ahead of this machine's.
        self.max_per_page, self.per_minute, self.per_hour = 200, 250, 5000
        # Reports on the real service disagree about these two.
        self.tag_listing_shows_gpus, self.gpus_resize = False, True

        self._network, self._new_host, self._hosts = network, new_host, {}
        self._scopes, self._faults, self._timers, self._other_teams = {}, [], [], []
        self.observer = None  # Gets each request and its reply, which waits and may be changed.
        self._lock, self.new_id = threading.RLock(), itertools.count(500_000_001).__next__
        self.token = self.new_token(FULL_ACCESS)
        self.guard_token = self.new_token(
            "droplet:delete", "tag:read", "tag:create", *WITH_DROPLETS
        )
        self.wake_token = self.new_token(
            *("droplet:create", "droplet:delete", "tag:read", "tag:create", *WITH_DROPLETS),
            *("tag:delete", "ssh_key:read", "block_storage:read"),
        )
        bound = socket.socket()
        bound.bind((network.machine if network else "127.0.0.1", 0))
        self.url = "http://{}:{}".format(*bound.getsockname())
        self.env = {"DIGITALOCEAN_API_URL": self.url, "DIGITALOCEAN_TOKEN": self.token}
        self._server = Server(bound, self._answer)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.close()
        for timer in self._timers:
            timer.cancel()
            timer.join()
        for identifier in list(self.volumes):
            self.remove_volume(identifier)

    # What tests arrange and look at.

    def new_token(self, *scopes: str) -> str:
        token = f"dop_v1_{secrets.token_hex(32)}"
        self._scopes[token] = set(scopes)
        return token

    @contextlib.contextmanager
    def another_team(self):
        """An empty team, whose tokens work at this address too."""
        with DigitalOcean() as other:
            other.env["DIGITALOCEAN_API_URL"] = self.url
            self._other_teams.append(other)
            try:
                yield other
            finally:
                self._other_teams.remove(other)

    def revoke(self, token: str) -> None:
        del self._scopes[token]

    def fail(self, status: int, *, times=1, method=None, path="/", after=False, when=None) -> None:
        """Fail the next requests whose path starts so. With `after`, their work is done first.

        `when(request)` narrows them further.
        """
        left = float("inf") if times is None else times
        self._faults.append(
            {"status": status, "left": left, "method": method, "path": path, "after": after}
            | {"when": when or (lambda request: True)}
        )

    def heal(self) -> None:
        self._faults.clear()

    def add_droplet(self, name="other", size="gpu-4000adax1-20gb", tags=(), created_at=None):
        """A droplet that is active at once, with no host behind it."""
        with self._lock:
            image = catalog.NVIDIA_IMAGES[0]
            droplet = droplets.new_droplet(self, name, size, "tor1", image, tags, created_at)
            self._activate(droplet)
            return droplet

    def remove_droplet(self, identifier) -> None:
        with self._lock:
            if host := self._hosts.get(int(identifier)):
                host.destroy()
            self.droplets.pop(int(identifier), None)
            for holder in (*self.firewalls.values(), *self.volumes.values()):
                holder["droplet_ids"] = [i for i in holder["droplet_ids"] if i in self.droplets]

    def remove_volume(self, identifier) -> None:
        del self.volumes[identifier]
        if disk := self._disks.pop(identifier, None):
            if disk.host:
                disk.host.destroy()
            disk.close()

    def empty(self) -> None:
        """Remove every droplet, volume, key, firewall and tag."""
        with self._lock:
            for identifier in list(self.droplets):
                self.remove_droplet(identifier)
            for identifier in list(self.volumes):
                self.remove_volume(identifier)
            for kind in (self.keys, self.firewalls, self.tags):
                kind.clear()

    def power_off(self, identifier) -> None:
        self.droplets[int(identifier)]["status"] = "off"
        if host := self._hosts.get(int(identifier)):
            host.kill()

    def power_on(self, identifier) -> None:
        self.droplets[int(identifier)]["status"] = "active"
        if host := self._hosts.get(int(identifier)):
            host.start(wait=False)

    def host(self, identifier):
        return self._hosts[int(identifier)]

    def leftovers(self, *, tags=False) -> list[str]:
        kinds = {"droplet": self.droplets, "key": self.keys, "firewall": self.firewalls}
        kinds["volume"] = self.volumes
        with self._lock:
            left = [f"{kind} {one['name']}" for kind in kinds for one in kinds[kind].values()]
            # The month's record is free, and is meant to outlive `destroy`.
            owned = (tag for tag in sorted(self.tags) if not tag.startswith("tritonup:month:"))
            return left + [f"tag {tag}" for tag in owned if tags]

    # What the routes need.

    def now(self) -> datetime:
        return datetime.fromtimestamp(time.time() + self.clock_offset, UTC)

    def allows(self, request: Request, *scopes: str) -> bool:
        held = self._scopes[request.token]
        return FULL_ACCESS in held or held.issuperset(scopes)

    def authorize(self, request: Request, *scopes: str) -> None:
        if not self.allows(request, *scopes):
            raise ApiError(403, "You are not authorized to perform this operation")

    def later(self, delay: float, action, *arguments) -> None:
        if not delay:
            return action(*arguments)
        timer = threading.Timer(delay, action, arguments)
        timer.daemon = True
        timer.start()
        self._timers.append(timer)

    def boot(self, droplet: dict, public_keys: list[str]) -> None:
        """As on the service, a droplet is active before its sshd is."""
        if self._new_host:
            has_driver = droplet["image"]["slug"] in catalog.NVIDIA_IMAGES
            has_gpu = droplet.get("gpu_info", {}).get("model", "").startswith("nvidia")
            host = self._hosts[droplet["id"]] = self._new_host(
                flavour=self.flavour,
                driver=self.driver if has_driver and has_gpu else None,
                disk_mb=self.disk_mb,
                user_data=self.user_data[droplet["id"]],
                public_keys=public_keys,
                hostname=droplet["name"].split(".")[0][:63],
                disks=[self._disk(one) for one in droplet["volume_ids"]],
            )
            self._enforce_firewalls()
            host.start(wait=False)
        self.later(self.create_delay, self._activate, droplet)

    def _disk(self, identifier):
        if identifier not in self._disks:
            self._disks[identifier] = volumes.disk_of(self.volumes[identifier])
        return self._disks[identifier]

    def _activate(self, droplet):
        with self._lock:
            host, last = self._hosts.get(droplet["id"]), droplet["id"] % 250 + 2
            # Without a host, the address is on loopback: nothing is aimed at another machine.
            public = host.address if host else f"127.18.0.{last}"
            private = host.private_address if host else f"127.19.0.{last}"
            droplet["status"] = "active"
            droplet["networks"]["v4"] = [
                {"type": "private", "ip_address": private},
                {"type": "public", "ip_address": public},
            ]
            self._enforce_firewalls()

    def _enforce_firewalls(self):
        for identifier, host in self._hosts.items():
            if droplet := self.droplets.get(identifier):
                self._network.set_firewall(host.address, firewalls.rules_for(self, droplet))

    def _answer(self, http) -> Reply:
        url = urlsplit(http.path)
        scheme, _, token = http.headers.get("Authorization", "").partition(" ")
        token = token if scheme == "Bearer" else None
        for team in self._other_teams:
            if token in team._scopes:
                return team._answer(http)
        query = dict(parse_qsl(url.query))
        request = Request(http.command, unquote(url.path), query, {}, token, time.time())
        with self._lock:
            headers = {"Date": format_datetime(self.now(), usegmt=True)}
            try:
                if token not in self._scopes:
                    raise ApiError(401, "Unable to authenticate you")
                self._limit_rate(request, headers)
                request.body = _parse(http)
                self._inject_fault(request, after=False)
                request.status, body = self._route(request)
                self._inject_fault(request, after=True)
            except ApiError as error:
                request.status, body, headers = error.status, error.body, headers | error.headers
            self.requests.append(request)
            reply = Reply(request.status, copy.deepcopy(body) or b"", headers)
        if observer := self.observer:
            observer(request, reply)
        return reply

    def _limit_rate(self, request, headers):
        def recent(seconds):
            mine = (one for one in self.requests if one.token == request.token)
            return [one for one in mine if one.time > request.time - seconds and one.status != 429]

        hour, minute = recent(3600), recent(60)
        oldest = (hour or [request])[0].time
        headers["ratelimit-limit"] = str(self.per_hour)
        headers["ratelimit-remaining"] = str(max(0, self.per_hour - len(hour) - 1))
        headers["ratelimit-reset"] = str(int(oldest + self.clock_offset) + 3600)
        if len(hour) >= self.per_hour:
            raise ApiError(429, "API Rate limit exceeded.")
        bursts = [(minute, self.per_minute)]
        if (request.method, request.path) == (listing := ("GET", "/v2/account/keys")):
            bursts.append(([one for one in minute if (one.method, one.path) == listing], 10))
        for made, limit in bursts:
            if len(made) >= limit:
                wait = str(int(made[0].time + 61 - request.time))
                raise ApiError(429, "API Rate limit exceeded.", {"retry-after": wait})

    def _inject_fault(self, request, after):
        for fault in self._faults:
            matches = fault["method"] in (None, request.method) and fault["after"] == after
            matches = matches and fault["when"](request)
            if matches and fault["left"] > 0 and request.path.startswith(fault["path"]):
                fault["left"] -= 1
                if fault["status"] == 429:
                    raise ApiError(429, "API Rate limit exceeded.", {"retry-after": "1"})
                raise ApiError(fault["status"], "Server was unable to give you a response.")

    def _route(self, request):
        for method, pattern, scopes, handler in ROUTES:
            if method == request.method and (match := pattern.fullmatch(request.path)):
                self.authorize(request, *scopes)
                answer = handler(self, request, *match.groups())
                self._enforce_firewalls()
                return answer
        return found(None)


def _parse(http) -> dict:
    if not http.body:
        return {}
    try:
        body = json.loads(http.body)
    except ValueError:
        body = None
    if not isinstance(body, dict) or http.headers.get_content_type() != "application/json":
        raise ApiError(400, "Your request body was malformed.")
    return body
