"""The portable engine against llama.cpp's server, and what reusing a prefix saves."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from benchmarks import llama_cpp as peer
from benchmarks.endpoint import CLIENTS
from benchmarks.language import require_agreement
from benchmarks.ours import Ours
from benchmarks.rivals import Rival
from benchmarks.verdict import Figure, fastest, in_turns, judge
from benchmarks.workloads import reviews, stories

Prompts = Callable[[], list[tuple[str, int]]]
"""Gives prompts that no server has seen, each with the number of tokens to generate."""

_INSTRUCTIONS = "Say whether the last review is good or bad. These are examples: " + " ".join(
    reviews(64, (1, 1))[:48]
)
_OPTIONS = ("--flash-attn on", "--flash-attn off", "--flash-attn on --kv-unified")
_numbers = itertools.count()


def llama_cpp(ours: Ours) -> bool:
    """With float32 weights on both sides."""
    return _race(ours, "smollm32", "F32", 1.0, clients=1, rounds=15)


def llama_cpp_crowd(ours: Ours) -> bool:
    """The same under load."""
    return _race(ours, "smollm32", "F32", 1.0, clients=CLIENTS, rounds=2)


def llama_cpp_shipped(ours: Ours) -> bool:
    """`smollm` as shipped, whose weights are the same numbers in half the bytes."""
    return _race(ours, "smollm", "F32", 1.0, clients=1, rounds=7)


def llama_cpp_q8(ours: Ours) -> bool:
    """`smollm` as shipped, against weights of half the size."""
    return _race(ours, "smollm", "Q8_0", None, clients=1, rounds=5)


def prefixes(ours: Ours) -> bool:
    """A job whose prompts begin with the same instructions."""
    for clients in (1, 4):
        runs = {m: partial(_our_turn, ours, m, _job, clients) for m in ("smollm", "forgetful")}
        figures = in_turns(runs, 3)
        judge(f"a job at {clients} clients, against no reuse", *figures.values())
    return True


def _race(
    ours: Ours, model: str, kind: str, target: float | None, *, clients: int, rounds: int
) -> bool:
    with (
        peer.gguf_file(kind, ours.python) as file,
        _at_its_best(file, clients, _stories) as (option, rival),
    ):
        _compare_texts(ours, model, rival)
        runs = {
            "ours": partial(_our_turn, ours, model, _stories, clients),
            "theirs": partial(_their_turn, rival, _stories, clients),
        }
        figures = in_turns(runs, rounds)
    title = f"{model} at {clients} clients, against llama.cpp in {kind} ({option})"
    return judge(title, figures["ours"], figures["theirs"], target)


@contextmanager
def _at_its_best(file: Path, clients: int, prompts: Prompts) -> Iterator[tuple[str, Rival]]:
    with ExitStack() as stack:
        rivals = {one: stack.enter_context(peer.server(file, clients, one)) for one in _OPTIONS}
        trials = {one: partial(_one_wave, rivals[one], prompts, clients) for one in rivals}
        best = fastest("llama.cpp", trials, 1 if clients == CLIENTS else 2)
        yield best, rivals[best]


def _one_wave(rival: Rival, prompts: Prompts, clients: int) -> Figure:
    """A request from each client, since a whole turn of a crowd takes minutes."""
    with rival.asked(peer.bodies(prompts())).awake() as endpoint:
        start = time.perf_counter()
        tokens = sum(one["tokens_predicted"] for one in endpoint.answers(clients))
        return Figure(tokens / (time.perf_counter() - start))


def _compare_texts(ours: Ours, model: str, rival: Rival) -> None:
    prompts = _stories()[:6]
    with rival.asked(peer.bodies(prompts)).awake() as endpoint:
        theirs = [
            {"text_output": one["content"], "num_output_tokens": one["tokens_predicted"]}
            for one in endpoint.answers(len(prompts))
        ]
    require_agreement("llama.cpp", theirs, ours.smollm(model, prompts).answers(len(prompts)))


def _our_turn(ours: Ours, model: str, prompts: Prompts, clients: int) -> Figure:
    return ours.smollm(model, prompts()).load(3, clients)


def _their_turn(rival: Rival, prompts: Prompts, clients: int) -> Figure:
    return rival.asked(peer.bodies(prompts())).load(3, clients)


def _stories() -> list[tuple[str, int]]:
    """Each begins with letters of its own, so that neither side has anything to reuse."""
    return [(f"{_label()}. {prompt}", tokens // 2) for prompt, tokens in stories()]


def _job() -> list[tuple[str, int]]:
    return [(f"{_INSTRUCTIONS}\nReview {_label()}: {text}\nIt is", 4) for text in reviews()]


def _label() -> str:
    # Not digits, which the two tokenizers split differently.
    return "".join(chr(ord("a") + int(digit)) for digit in reversed(str(next(_numbers))))
