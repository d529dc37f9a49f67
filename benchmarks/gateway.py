"""`sentiment` through a host's own nginx config, here on loopback, against Triton's port."""

from dataclasses import replace
from functools import partial

from benchmarks.ours import Ours, probabilities, require_close
from benchmarks.verdict import in_turns, judge
from tests.support.door import LoopbackDoor
from tests.support.gateway import LoopbackGateway


def nginx(ours: Ours) -> bool:
    """With TLS and the API key."""
    direct = ours.sentiment()
    with LoopbackGateway(int(ours.outputs["httpUrl"].rpartition(":")[2])) as gateway:
        secured = replace(direct, outputs=gateway.outputs)
        require_close("nginx", probabilities(secured), probabilities(direct), 1e-4)
        secured.load(1)
        runs = {"secured": partial(secured.load, 2.5), "direct": partial(direct.load, 2.5)}
        figures = in_turns(runs, 7)
    title = "sentiment through nginx with TLS, against direct"
    return judge(title, figures["secured"], figures["direct"], 0.9)


def door(ours: Ours) -> bool:
    """A front door's two nginx before the GPU's gateway, against that gateway alone."""
    plain = ours.sentiment()
    with LoopbackDoor(int(ours.outputs["httpUrl"].rpartition(":")[2])) as front:
        front.open()
        behind, direct = (replace(plain, outputs=one.outputs) for one in (front.gateway, front.gpu))
        require_close("the door", probabilities(behind), probabilities(direct), 1e-4)
        behind.load(1)
        runs = {"behind": partial(behind.load, 2.5), "direct": partial(direct.load, 2.5)}
        figures = in_turns(runs, 7)
    title = "sentiment through a front door, against the GPU's own gateway"
    return judge(title, figures["behind"], figures["direct"], 0.9)
