"""`smollm` against LitServe, which batches whole answers."""

import os
from functools import partial

from benchmarks.endpoint import CLIENTS
from benchmarks.ours import Ours
from benchmarks.rivals import Setting, rivals
from benchmarks.verdict import fastest, in_turns, judge, note
from benchmarks.workloads import stories

# Each worker takes its whole share of the clients: half of that was a third slower.
_SETTINGS = [Setting(1, 32, 50), Setting(2, 16, 50)]
_ALONE = Setting(1, 2)  # LitServe batches at least two, but need not wait for the second.
_OPENING = 24


def smollm(ours: Ours) -> bool:
    """Only the tokens that were asked for count."""
    bodies = [{"prompt": prompt, "max_tokens": tokens} for prompt, tokens in stories()]
    expected = ours.smollm().answers(CLIENTS)
    with rivals("litserve", "smollm", [*_SETTINGS, _ALONE], bodies) as choices:
        lone = {"ours": ours.smollm().load, "theirs": choices.pop(_ALONE).load}
        best = fastest("litserve", {one: partial(r.load, 5) for one, r in choices.items()}, 1)
        with choices[best].awake() as endpoint:
            require_agreement("LitServe", endpoint.answers(CLIENTS), expected)
        runs = {"ours": partial(ours.smollm().load, 5), "theirs": partial(choices[best].load, 5)}
        figures = in_turns(runs, 3)
        alone = in_turns({name: partial(load, 2, 1) for name, load in lone.items()}, 3)
    judge("smollm at one client, against litserve on transformers", alone["ours"], alone["theirs"])
    title = f"smollm, against litserve ({best}) on transformers"
    return judge(title, figures["ours"], figures["theirs"], 1.5)


def require_agreement(name: str, theirs: list[dict], ours: list[dict]) -> None:
    """In bfloat16 a close choice of token can go either way, and the texts then part for good."""
    pairs = list(zip(theirs, ours, strict=True))
    texts = [(one["text_output"], other["text_output"]) for one, other in pairs]
    alike = sum(len(os.path.commonprefix(pair)) >= _OPENING for pair in texts)  # noqa: RUF071
    whole = sum(one == other for one, other in texts)
    note(f"of {len(pairs)} texts, {alike} share {_OPENING} characters and {whole} are the same")
    counted = all(one["num_output_tokens"] == other["num_output_tokens"] for one, other in pairs)
    if not counted or alike < len(pairs) / 2:
        raise SystemExit(f"{name}'s answers differ from ours: {texts[:4]}")
