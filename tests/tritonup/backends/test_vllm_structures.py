"""Structured output with real llguidance, on a network whose logits are noise."""

import json
import re
import time

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.nvidia_vllm import write_tokenizer
from tritonup.backends.served.vllm.generation import Generation, Language
from tritonup.backends.served.vllm.guide import Guides
from tritonup.backends.served.vllm.params import SPELLINGS, BadRequest, parse
from tritonup.backends.served.vllm.scheduler import Limits, Scheduler

END, OTHER_END = 257, 258
SIZE = 270  # As in many models, the logits are wider than the vocabulary.
PET = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 5},
        "age": {"type": "integer", "minimum": 0, "maximum": 30},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}, "maxItems": 3},
        "born": {"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]},
    },
    "required": ["name", "age", "tags", "born"],
    "additionalProperties": False,
    "$defs": {"tag": {"enum": ["calm", "très 🙂", 'say "hi"']}},
}
CHOICES = ["yes", "yes/no", 'a "b" \\ | c', "日本 🙂", "two\nlines"]
ROOMY = Limits(sequences=64, prompt_tokens_per_step=64, cached_tokens=10**6)


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    text = (write_tokenizer(tmp_path_factory.mktemp("bytes")) / "tokenizer.json").read_text()
    return Language(
        encode=lambda prompt: list(prompt.encode()),
        decode=lambda tokens, **_: bytes(t for t in tokens if t < 256).decode(errors="replace"),
        end_tokens=frozenset([END, OTHER_END]),
        vocabulary=SIZE,
        longest_token=1,
        max_model_len=1000,
        guides=Guides(lambda: text, SIZE, [END, OTHER_END]),
    )


class Noise:
    """Its logits depend only on how far a sequence has come."""

    forgotten = 0

    def forward(self, chunks):
        return [np.random.default_rng(c.total).random(SIZE, dtype=np.float32) for c in chunks]

    def forget(self, owner):
        self.forgotten += not owner.done


def start(language, structure, prompt=(65,), **given):
    given = {"seed": 1, "max_tokens": 500, "structured_outputs": structure} | given
    sampling = parse(json.dumps(given), SIZE)
    generations = [Generation(language, list(prompt), sampling, n) for n in range(sampling.n)]
    if structure:
        guides = language.guides_for(sampling.structure, sampling.n)
        for generation, guide in zip(generations, guides, strict=True):
            generation.guide = guide
    return generations


def finish(generations, limits=ROOMY, network=None):
    scheduler = Scheduler(network or Noise(), limits)
    for generation in generations:
        scheduler.add(generation)
    while not all(generation.done for generation in generations):
        scheduler.step()
    assert [generation.error for generation in generations] == [None] * len(generations)
    return [generation.report() for generation in generations]


def texts(language, structure, **given):
    return [each.text for each in finish(start(language, structure, **given))]


def test_every_choice_of_n_fits_the_schema_in_its_own_way(language):
    answers = texts(language, {"json": PET}, n=12)
    for answer in answers:
        jsonschema.validate(json.loads(answer), PET)
    assert len(set(answers)) == 12


def test_json_object_is_any_object(language):
    answers = texts(language, {"json_object": True}, n=8, logit_bias={34: 4, 125: 2})
    assert {type(json.loads(answer)) for answer in answers} == {dict}


def test_choices_stay_text_and_one_may_begin_another(language):
    assert set(texts(language, {"choice": CHOICES}, n=64)) == set(CHOICES)


@pytest.mark.parametrize(
    ("structure", "pattern"),
    [
        ({"regex": r"^\d{2}/[a-c]{1,3}é?$"}, "[0-9]{2}/[a-c]{1,3}é?"),
        ({"grammar": 'root ::= "(" root ")" | [x-z]'}, r"\(*[x-z]\)*"),
    ],
)
def test_regular_expressions_and_grammars_hold(language, structure, pattern):
    answers = texts(language, structure, n=40)
    assert all(re.fullmatch(pattern, answer) for answer in answers)
    assert len(set(answers)) > 3


def test_neither_a_batch_nor_being_set_aside_changes_a_seeds_answer(language):
    def requests():
        kinds = [None, {"json": PET}, None, {"json": PET}, {"choice": CHOICES}]
        return [
            start(language, kind, [65] * 120, seed=seed, max_tokens=200, ignore_eos=not kind)[0]
            for seed, kind in enumerate(kinds)
        ]

    network = Noise()
    crowded = finish(requests(), Limits(8, 512, cached_tokens=640), network)
    assert network.forgotten
    assert crowded == [finish([generation])[0] for generation in requests()]


@pytest.mark.parametrize(
    ("pattern", "given", "text", "tokens", "reason"),
    [
        ("a+", {"logit_bias": {END: 100}}, "a", 2, "stop"),
        ("a+", {"logit_bias": {OTHER_END: 100}, "min_tokens": 3}, "aaa", 4, "stop"),
        ("a+", {"logit_bias": {END: 100}, "ignore_eos": True, "max_tokens": 3}, "aaa", 3, "length"),
        ("ab;c", {"min_tokens": 9}, "ab;c", 5, "stop"),
        ("ab;c", {"ignore_eos": True}, "ab;c", 5, "stop"),
        ("ab;c", {"stop": ";"}, "ab", 3, "stop"),
        ("ab;c", {"stop_token_ids": [59]}, "ab", 3, "stop"),
        ("ab;c", {"max_tokens": 2}, "ab", 2, "length"),
    ],
)
def test_a_structure_ends_as_any_answer_does_and_always_when_it_is_whole(
    language, pattern, given, text, tokens, reason
):
    (generation,) = start(language, {"regex": pattern}, **given)
    (made,) = finish([generation])
    assert (made.text, made.tokens, generation.finish_reason) == (text, tokens, reason)


def test_logprobs_are_shares_of_what_the_structure_allows(language):
    (made,) = finish(start(language, {"choice": ["a", "b"]}, logprobs=3))
    chances = {each["decoded_token"]: np.exp(each["logprob"]) for each in made.logprobs[0].values()}
    assert chances.pop("a") + chances.pop("b") == pytest.approx(1)
    assert list(chances.values()) == [0]


def test_text_that_must_follow_is_worked_out_only_as_it_is_needed(language):
    before = time.process_time()
    endless = {"type": "array", "items": {"const": 1}, "minItems": 10**9}
    assert texts(language, {"json": endless}, max_tokens=5) == ["[1, 1"]
    assert time.process_time() - before < 0.5


def chain(length):
    links = {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(length)}
    return {"$defs": links | {f"{length}": {"type": "null"}}, "$ref": "#/$defs/0"}


@pytest.mark.parametrize(
    ("structure", "message"),
    [
        ("[", "must be a JSON object"),
        ({"json": PET, "regex": "a"}, "exactly one of"),
        ({"regex": "a", "whitespace_pattern": " "}, "whitespace_pattern"),
        ({"choice": []}, "one or more strings"),
        ({"choice": ["a", 1]}, "one or more strings"),
        ({"json_object": False}, "must be true"),
        ({"json": "{"}, "Grammar error: Expecting property name"),
        ({"json": {"type": "array", "uniqueItems": True}}, r'error: failed .*"uniqueItems"\]$'),
        ({"json": {"$ref": "#"}}, "no text can satisfy it"),
        ({"regex": "(?=a)b"}, "look-around"),
        ({"choice": ["\ud800"]}, "Grammar error"),
        ({"regex": "a" * 200_001}, "200,001 characters"),
        ('{"json": ' + "[" * 10**5, "nested too deeply"),
        ({"json": chain(4000)}, "too complex"),  # It overflows llguidance's stack.
        pytest.param({"regex": "a?" * 50_000}, "too complex", marks=pytest.mark.exhaustive),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_structure_is_refused_with_the_reason(language, structure, message):
    with pytest.raises(BadRequest, match=message) as raised:
        start(language, structure)
    assert len(str(raised.value).encode()) < 1000


def test_a_tokenizer_that_llguidance_cannot_read_is_named_as_the_cause():
    structure = parse('{"guided_decoding": {"json_object": true}}', SIZE).structure
    with pytest.raises(BadRequest, match="this model's tokenizer"):
        Guides(lambda: "{}", SIZE, [END]).start(structure, 1)


def test_each_spelling_may_be_an_object_or_a_string_but_only_one_may_come():
    forms = [{"json": PET}, {"json": json.dumps(PET, ensure_ascii=False), "regex": None}]
    forms += [json.dumps(form) for form in forms]
    assert len({parse(json.dumps({s: f}), SIZE).structure for s in SPELLINGS for f in forms}) == 1
    with pytest.raises(BadRequest, match="only one of"):
        parse(json.dumps(dict.fromkeys(SPELLINGS, forms[0])), SIZE)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("a"), inner),
    max_leaves=3,
)
KINDS = st.sampled_from(["json", "json_object", "choice", "regex", "grammar"])


@given(JSON | st.dictionaries(KINDS, JSON, max_size=2))
def test_any_value_is_read_as_a_structure_or_refused(value):
    try:
        structure = parse(json.dumps({"structured_outputs": value}), SIZE).structure
    except BadRequest:
        return
    assert value is None or isinstance(structure.text, str)
