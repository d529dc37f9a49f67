from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.backends.served.vllm.generation import Generation, Language
from tritonup.backends.served.vllm.params import BadRequest, Sampling
from tritonup.backends.served.vllm.prefixes import PAGE, Prefixes, extend_names
from tritonup.backends.served.vllm.scheduler import Limits, Scheduler, capacity

END, OVERFLOW, POISON = 0, 98, 99
LANGUAGE = Language(
    encode=lambda text: list(text.encode()),
    decode=lambda tokens, **_: bytes(tokens).decode(),
    end_tokens=frozenset([END]),
    vocabulary=100,
    longest_token=2,
    max_model_len=300,
)
ROOMY = Limits(sequences=8, prompt_tokens_per_step=32, cached_tokens=10_000)
KEEPING = replace(ROOMY, kept_tokens=10 * PAGE)
INSTRUCTIONS = list(range(5 * PAGE))


def follows(tokens):
    return (sum(tokens) + len(tokens)) % 50


class Summing:
    """A network whose next token depends on everything that it has read of a sequence."""

    def __init__(self):
        self.memory, self.batches = {}, []

    def forward(self, chunks):
        self.batches.append(chunks)
        for chunk in chunks:
            read = self.memory.setdefault(chunk.owner, [])
            if chunk.reused:
                first = chunk.start - PAGE * len(chunk.reused)
                assert first <= len(read)
                read[first:] = [token for page in chunk.reused for token in page]
            assert len(read) == chunk.start
            read += chunk.tokens
            if POISON in chunk.tokens:
                raise IndexError("poison")
        return [np.eye(50, dtype=np.float32)[follows(self.memory[c.owner])] for c in chunks]

    def copy_pages(self, owner, numbers):
        assert numbers.stop * PAGE <= len(self.memory[owner])
        return [self.memory[owner][n * PAGE : (n + 1) * PAGE] for n in numbers]

    def tokens_read(self):
        """Since it was last asked."""
        batches, self.batches = self.batches, []
        return sum(len(chunk.tokens) for batch in batches for chunk in batch)

    def forget(self, owner):
        del self.memory[owner]

    def reset(self):
        self.memory = {}


def start(scheduler, prompt, **given):
    sampling = Sampling(**{"temperature": 0, "ignore_eos": True} | given)
    generation = Generation(LANGUAGE, prompt, sampling)
    scheduler.add(generation)
    return generation


def finish(scheduler, *generations):
    for steps in range(5000):
        if all(generation.done for generation in generations):
            return steps
        scheduler.step()
    raise AssertionError("The scheduler is stuck.")


def alone(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(follows(tokens))
    return tokens


RUNS = st.tuples(st.integers(1, 2), st.sampled_from([1, 5, 16, 17, 62, 70]))
PROMPTS = st.lists(RUNS, min_size=1, max_size=3).map(
    lambda runs: [token for token, length in runs for _ in range(length)]
)
ROOMS = st.integers(1, 4), st.integers(16, 200), st.integers(0, 600), st.integers(0, 300)


@given(
    st.lists(st.tuples(PROMPTS, st.integers(1, 8), st.integers(0, 3)), max_size=6),
    st.builds(Limits, *ROOMS),
)
def test_each_sequence_gets_what_it_would_alone_within_any_limits(cases, limits):
    network = Summing()
    scheduler = Scheduler(network, limits)
    running = []
    for prompt, count, pause in cases:
        running.append(start(scheduler, prompt, max_tokens=count))
        for _ in range(pause):
            scheduler.step()

    finish(scheduler, *running)

    assert [g.tokens for g in running] == [alone(prompt, count) for prompt, count, _ in cases]
    assert not network.memory
    for batch in network.batches:
        assert len(batch) <= limits.sequences
        assert len(batch) == 1 or sum(capacity(c.total) for c in batch) <= limits.cached_tokens
        reading = sum(len(c.tokens) for c in batch if c.total - c.start > 1)
        assert reading <= limits.prompt_tokens_per_step


def test_a_short_request_waits_neither_for_a_long_answer_nor_for_a_long_prompt():
    scheduler = Scheduler(Summing(), ROOMY)
    long_ones = [start(scheduler, [1], max_tokens=200), start(scheduler, [1] * 250)]
    scheduler.step()

    assert finish(scheduler, start(scheduler, [2, 3], max_tokens=3)) == 3
    assert [len(generation.tokens) for generation in long_ones] == [5, 250]


def test_a_long_prompt_is_read_under_a_flood_of_short_ones():
    scheduler = Scheduler(Summing(), ROOMY)
    long_one = start(scheduler, [1] * 100, max_tokens=1)
    for _ in range(7):
        start(scheduler, [2] * 16, max_tokens=1)
        start(scheduler, [3] * 16, max_tokens=1)
        scheduler.step()
    assert long_one.done


def test_instructions_are_read_once_for_documents_that_come_one_by_one():
    scheduler = Scheduler(network := Summing(), KEEPING)
    read = []
    for number in range(6):  # More than there is room for.
        finish(scheduler, start(scheduler, INSTRUCTIONS + [number] * 40, max_tokens=1))
        read.append(network.tokens_read())
    assert read == [len(INSTRUCTIONS) + 40, 40, 40, 40, 40, 40]


def test_instructions_are_read_once_for_documents_that_come_together():
    scheduler = Scheduler(network := Summing(), KEEPING)
    finish(scheduler, *[start(scheduler, INSTRUCTIONS + [n] * 5, max_tokens=1) for n in range(8)])
    assert network.tokens_read() == len(INSTRUCTIONS) + 8 * 5


def test_a_chat_turn_reuses_the_answer_before_it():
    scheduler = Scheduler(network := Summing(), KEEPING)
    finish(scheduler, first := start(scheduler, [1, 2, 3], max_tokens=3 * PAGE))
    network.tokens_read()
    finish(scheduler, start(scheduler, [*first.tokens, 4, 5], max_tokens=1))
    assert network.tokens_read() == 5


@pytest.mark.parametrize(("limits", "opening"), [(ROOMY, 0), (KEEPING, 1)])
def test_nothing_is_reused_without_room_or_after_another_beginning(limits, opening):
    scheduler = Scheduler(network := Summing(), limits)
    for first in (0, opening):
        finish(scheduler, start(scheduler, [first, *INSTRUCTIONS], max_tokens=1))
        assert network.tokens_read() == 1 + len(INSTRUCTIONS)


def test_nothing_is_kept_of_a_step_that_overflowed():
    class Overflowing(Summing):
        def forward(self, chunks):
            rows = zip(super().forward(chunks), chunks, strict=True)
            return [row * np.nan if OVERFLOW in chunk.tokens else row for row, chunk in rows]

    scheduler = Scheduler(network := Overflowing(), KEEPING)
    finish(scheduler, bad := start(scheduler, [1] * PAGE + [OVERFLOW]))
    network.tokens_read()
    finish(scheduler, start(scheduler, [1] * PAGE + [2], max_tokens=1))
    assert "overflowed" in str(bad.error)
    assert network.tokens_read() == PAGE + 1


def test_long_prompts_that_push_each_other_out_are_not_copied_over_and_over():
    scheduler = Scheduler(network := Summing(), KEEPING)
    with mock.patch.object(network, "copy_pages", wraps=network.copy_pages) as copy:
        finish(scheduler, *[start(scheduler, [n] * (290 - n), max_tokens=1) for n in (1, 2)])
    assert sum(len(call.args[1]) for call in copy.call_args_list) * PAGE <= 4 * KEEPING.kept_tokens


def test_a_copy_that_finds_no_memory_fails_no_request():
    class Full(Summing):
        def copy_pages(self, owner, numbers):
            raise RuntimeError("out of memory")

    scheduler = Scheduler(Full(), KEEPING)
    finish(scheduler, generation := start(scheduler, INSTRUCTIONS, max_tokens=2))
    assert generation.tokens == alone(INSTRUCTIONS, 2)


@given(st.lists(PROMPTS, max_size=8), st.integers(0, 300))
def test_the_kept_pages_stay_within_their_room_and_can_all_be_reached(prompts, tokens):
    prefixes, chains = Prefixes(tokens), [extend_names([], prompt) for prompt in prompts]
    for count, names in enumerate(chains, 1):
        prefixes.keep(names, lambda numbers, names=names: [names[n] for n in numbers])
        assert prefixes.find(names) == names[: tokens // PAGE]
        given = {name for chain in chains[:count] for name in chain}
        reached = {page for chain in chains for page in prefixes.find(chain)}
        assert len(reached) == min(len(given), tokens // PAGE)


def test_a_sequence_that_breaks_the_forward_pass_fails_alone():
    scheduler = Scheduler(Summing(), ROOMY)
    good = start(scheduler, [1, 2], max_tokens=5)
    scheduler.step()
    bad, later = start(scheduler, [POISON]), start(scheduler, [3] * 40, max_tokens=5)

    finish(scheduler, good, bad, later)

    assert str(bad.error) == "poison"
    assert (good.tokens, later.tokens) == (alone([1, 2], 5), alone([3] * 40, 5))


@pytest.mark.parametrize(
    ("prompt", "given", "tokens", "reason"),
    [
        ([49], {"ignore_eos": False}, 1, "stop"),
        ([49], {"ignore_eos": False, "min_tokens": 2, "max_tokens": 2}, 2, "length"),
        ([1], {"stop_token_ids": (5,)}, 2, "stop"),
        ([1] * 297, {"max_tokens": None}, 3, "length"),
        ([1] * 297, {"max_tokens": 50}, 3, "length"),
    ],
)
def test_a_sequence_ends_at_an_end_token_or_a_limit(prompt, given, tokens, reason):
    scheduler = Scheduler(Summing(), ROOMY)
    generation = start(scheduler, prompt, **given)
    finish(scheduler, generation)
    assert (generation.report().tokens, generation.finish_reason) == (tokens, reason)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("", "empty"),
        ("a" * 300, "300 tokens"),
        ("a" * 601, "601 characters"),
        ("az", "'z', a token"),
    ],
)
def test_a_prompt_that_cannot_be_answered_is_refused(prompt, message):
    with pytest.raises(BadRequest, match=message):
        LANGUAGE.tokenize(prompt, Sampling())


def test_a_long_prompt_keeps_its_end_when_truncation_is_asked_for():
    assert LANGUAGE.tokenize("a" * 999 + "bc", Sampling(truncate_prompt_tokens=2)) == [98, 99]
    assert len(LANGUAGE.tokenize("a" * 999, Sampling(truncate_prompt_tokens=-1))) == 299
