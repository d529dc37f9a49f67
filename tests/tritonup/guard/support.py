"""Ledgers, tagged droplets and a webhook for the guard's tests."""

import json
import socket
import threading
import time
from datetime import UTC, datetime

import pytest
from hypothesis import strategies as st

from tests.rig.web import Reply, Server
from tritonup.guard.ledger import Identity, Ledger, Limits, Meter, new_id
from tritonup.targets.digitalocean import droplet_tags

T0 = 1_800_000_000
HOUR = 3600
IDENTITY = Identity("0123456789abcdef", "shop", "do-gpu")


def ledger(*, started=T0, hourly=0.76, peak=None, margin=120, identity=IDENTITY, **limits):
    meter, limits = Meter(0.0, hourly, int(started)), Limits(**limits)
    return Ledger(identity, int(started), meter, limits, limits, peak or hourly, margin)


def deploy(api, *, age=HOUR, project="shop", stack="do-gpu", size="gpu-4000adax1-20gb", **limits):
    """A droplet as `pulumi up` left it `age` seconds ago. Returns its id and its ledger."""
    started = int(time.time() - age)
    hourly = api.sizes[size]["price_hourly"]
    identity = Identity(new_id(), project, stack)
    made = ledger(started=started, hourly=hourly, identity=identity, **limits)
    created = datetime.fromtimestamp(started, UTC)
    droplet = api.add_droplet(size=size, tags=droplet_tags.encode(made), created_at=created)
    return droplet["id"], made


def deletions(api):
    return [r.path for r in api.requests if r.method == "DELETE" and "/droplets" in r.path]


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


class Webhook:
    """Takes Slack's messages into `texts`. With `hangs` it answers none."""

    def __init__(self, address="127.0.0.1"):
        self.texts, self.status, self.hangs = [], 200, False
        self._closed = threading.Event()
        bound = socket.socket()
        bound.bind((address, 0))
        self.url = "http://{}:{}/services/hook-secret".format(*bound.getsockname())
        self._server = Server(bound, self._answer)

    def _answer(self, request):
        if self.status == 200:
            self.texts.append(json.loads(request.body)["text"])
        if self.hangs:
            self._closed.wait()
        return Reply(self.status, b"ok")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.close()


@pytest.fixture
def webhook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def api(digitalocean):
    digitalocean.delete_delay = 0
    return digitalocean


def dollars(most=1e9):
    return st.integers(1, int(most * 1e6)).map(lambda millionths: millionths / 1e6)


names = st.text("abzABZ019_.-", min_size=1, max_size=100)
durations = st.integers(1, 3650 * 86400)
limits = st.builds(
    Limits, *(st.none() | one for one in (dollars(), durations, durations, dollars()))
)
ledgers = st.builds(
    Ledger,
    identity=st.builds(Identity, st.just(IDENTITY.deployment_id), names, names),
    started=st.integers(0, 2**33),
    meter=st.builds(Meter, dollars(), dollars(1e4), st.integers(0, 2**33)),
    limits=limits,
    configured=limits,
    peak_hourly_usd=dollars(1e4),
    margin=st.integers(0, 3600),
    revision=st.integers(1, 10**5),
)
