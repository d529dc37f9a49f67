import json
from collections import Counter
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritonup.backends.served.vllm.params import BadRequest, Sampling, parse
from tritonup.backends.served.vllm.sampler import Sampler, top_logprobs

# Spread over a vocabulary large enough for the sampler's blocks.
CHANCES = {700: 0.5, 3: 0.3, 999: 0.15, 256: 0.05}
LOGITS = np.full(1000, -50, dtype=np.float32)
LOGITS[list(CHANCES)] = np.log(list(CHANCES.values()))


def draws(count, prompt=(), choice=0, **given):
    sampler = Sampler(Sampling(**{"seed": 1} | given), prompt, choice)
    return [sampler.choose(LOGITS) for _ in range(count)]


def test_parameters_may_come_as_strings():
    text = '{"temperature": "0.5", "max_tokens": "7", "ignore_eos": "False", "stop": "."}'
    assert parse(text, 1000) == Sampling(temperature=0.5, max_tokens=7, stop=(".",))


def test_null_lifts_the_token_limit_and_is_the_default_elsewhere():
    assert parse('{"max_tokens": null, "top_p": null}', 1000) == Sampling(max_tokens=None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not JSON"),
        ("[]", "must be a JSON object"),
        ('{"temprature": 1}', "Did you mean temperature"),
        ('{"temperature": NaN}', "temperature must be a number of at least 0"),
        ('{"top_p": 0}', "above 0 and at most 1"),
        ('{"max_tokens": 1.5}', "whole number from 1 up"),
        ('{"stop": [""]}', "none of them empty"),
        ('{"logit_bias": {"1000": 1}}', "token ids below 1000"),
        ('{"min_tokens": 17}', "must not exceed max_tokens"),
    ],
)
def test_bad_parameters_are_named(text, message):
    with pytest.raises(BadRequest, match=message):
        parse(text, 1000)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=2) | st.dictionaries(st.just("3"), SCALARS)


@given(st.dictionaries(st.sampled_from([f.name for f in fields(Sampling)]), VALUES, max_size=2))
def test_any_parameters_yield_a_token_or_a_bad_request(given):
    try:
        token = Sampler(parse(json.dumps(given), 1000), [3], 0).choose(LOGITS)
    except BadRequest:
        return
    assert 0 <= token < 1000


@pytest.mark.parametrize(
    ("given", "weights"),
    [
        ({}, CHANCES),
        ({"temperature": 0}, {700: 1}),
        ({"temperature": 0.5}, {token: chance**2 for token, chance in CHANCES.items()}),
        ({"top_k": 2}, {700: 5, 3: 3}),
        ({"top_p": 0.9}, {700: 50, 3: 30, 999: 15}),
        ({"top_p": 1e-9}, {700: 1}),
        ({"min_p": 0.5}, {700: 5, 3: 3}),
        ({"allowed_token_ids": (999, 256)}, {999: 3, 256: 1}),
        ({"logit_bias": {256: 100}}, {256: 1}),
    ],
)
def test_tokens_are_drawn_in_proportion_from_those_that_the_parameters_leave(given, weights):
    shares = {token: count / 1500 for token, count in Counter(draws(1500, **given)).items()}
    total = sum(weights.values())
    assert shares == pytest.approx({t: weight / total for t, weight in weights.items()}, abs=0.04)


def test_a_seed_repeats_its_draws_and_each_choice_has_its_own():
    assert draws(30) == draws(30)
    assert draws(30) != draws(30, seed=2)
    assert draws(30) != draws(30, choice=1)


def test_penalties_push_away_from_what_was_said():
    assert draws(4, temperature=0, presence_penalty=1) == [700, 3, 700, 700]
    assert draws(4, temperature=0, frequency_penalty=1) == [700, 3, 700, 999]
    assert draws(1, prompt=[700], temperature=0, presence_penalty=1) == [700]
    assert draws(1, prompt=[700], temperature=0, repetition_penalty=2) == [3]


def test_logprobs_hold_the_chosen_token_and_the_likeliest():
    found = top_logprobs(LOGITS + 7, 999, 1)
    assert {token: rank for token, (_, rank) in found.items()} == {999: 3, 700: 1}
    assert np.exp(found[999][0]) == pytest.approx(0.15, rel=1e-4)
