"""What batching gains, within one Triton."""

from functools import partial

from benchmarks.endpoint import CLIENTS
from benchmarks.ours import Ours, probabilities
from benchmarks.verdict import in_turns, judge, require_close
from benchmarks.workloads import reviews


def batching(ours: Ours) -> bool:
    """`smollm` against one client, and `sentiment` against a copy without dynamic batching."""
    load = ours.smollm().load
    figures = in_turns({"many": partial(load, 5), "one": partial(load, 3, clients=1)}, 3)
    met = judge(f"smollm tokens, {CLIENTS} clients against one", figures["many"], figures["one"], 8)
    for label, sentences in (("one sentence", (1, 1)), ("one to four sentences", (1, 4))):
        texts = reviews(sentences=sentences)
        on, off = ours.sentiment("sentiment", texts), ours.sentiment("unbatched", texts)
        require_close("the unbatched model", probabilities(off), probabilities(on), 1e-4)
        on.load(1)  # The first pass at each size compiles kernels.
        figures = in_turns({"on": partial(on.load, 2), "off": partial(off.load, 2)}, 5)
        title = f"sentiment texts of {label}, batching on against off"
        met &= judge(title, figures["on"], figures["off"], 3)
    return met
