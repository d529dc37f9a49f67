"""`sentiment` through a host's own nginx config, here on loopback, against Triton's port."""

from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from benchmarks.endpoint import Endpoint
from benchmarks.ours import Ours, probabilities
from benchmarks.verdict import in_turns, judge, require_close
from tests.support.door import LoopbackDoor
from tests.support.gateway import LoopbackGateway


def nginx(ours: Ours) -> bool:
    """With TLS and the API key."""
    direct = ours.sentiment()
    with LoopbackGateway(urlsplit(ours.outputs["httpUrl"]).port) as gateway:
        title = "sentiment through nginx with TLS, against direct"
        return _race(title, replace(direct, outputs=gateway.outputs), direct)


def door(ours: Ours) -> bool:
    """A front door's two nginx before the GPU's gateway, against that gateway alone."""
    plain = ours.sentiment()
    with LoopbackDoor(urlsplit(ours.outputs["httpUrl"]).port) as front:
        front.open()
        behind, direct = (replace(plain, outputs=one.outputs) for one in (front.gateway, front.gpu))
        return _race("sentiment through a front door, against the GPU's gateway", behind, direct)


def _race(title: str, through: Endpoint, direct: Endpoint) -> bool:
    require_close(title, probabilities(through), probabilities(direct), 1e-4)
    through.load(1)
    figures = in_turns(
        {"through": partial(through.load, 2.5), "direct": partial(direct.load, 2.5)}, 7
    )
    return judge(title, figures["through"], figures["direct"], 0.9)
