"""The portable backend beside the stand-in for NVIDIA's, and SmolLM2's structured output."""

import json
import math
import queue
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import jsonschema
import numpy as np
import pytest
from tritonclient.grpc import InferenceServerClient

from tests.support import nvidia_vllm
from tests.support.environment import CHECKOUT
from tests.support.nvidia_vllm import SPELLINGS, Fail, Stall
from tests.support.triton import serve, wait_for
from tests.tritonup.backends.support import calls
from tests.tritonup.backends.support.calls import generate, strings, together
from tests.tritonup.backends.support.nvidia_cases import CASES, FAILS, MISREAD, SOUND
from tritonup.repository import build_release
from tritonup.targets.local.runtime import requirements

pytestmark = pytest.mark.integration

EXTRAS = ("finish_reason", "logprobs", "num_input_tokens", "num_output_tokens")
FRANCE = "The capital of France is"
PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 20},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "maxItems": 2},
    },
    "required": ["name", "age", "pets"],
    "additionalProperties": False,
}


def chat(question):
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


@dataclass
class Backend:
    """A model, asked over gRPC as the OpenAI front asks."""

    served: object
    name: str
    spelling: str
    scripted: object = None

    @contextmanager
    def asking(self, sampling, prompt=FRANCE, *, strict=True, stream=True):
        """Yields the responses' queue. Leaving cancels the request."""
        text = json.dumps(sampling).replace('"STRUCTURE"', f'"{self.spelling}"')
        inputs = {"text_input": strings([prompt]), "sampling_parameters": strings([text])}
        switches = ["exclude_input_in_output", *(f"return_{name}" for name in EXTRAS)]
        inputs |= dict.fromkeys(switches, np.array([True])) | {"stream": np.array([stream])}
        responses = queue.SimpleQueue()
        with InferenceServerClient(self.served.grpc_url) as client:
            client.start_stream(lambda result, error: responses.put(error or result))
            flags = {"tritonup_strict": True} if strict else None
            client.async_stream_infer(self.name, calls.tensors(inputs), parameters=flags)
            yield responses
            client.stop_stream(cancel_requests=True)

    def ask(self, *request, **options):
        """Each response's arrays, or at last an error's text."""
        answers = []
        with self.asking(*request, **options) as responses:
            while not answers or b"None" in answers[-1]["finish_reason"]:
                if isinstance(result := responses.get(timeout=calls.TIMEOUT), Exception):
                    return [*answers, result.message()]
                answers.append({name: result.as_numpy(name) for name in ("text_output", *EXTRAS)})
        return answers


def said(answers):
    """The text, the number of tokens and the finish reason."""
    text = b"".join(each["text_output"][0] for each in answers).decode()
    tokens = sum(int(each["num_output_tokens"][0]) for each in answers)
    return text, tokens, answers[-1]["finish_reason"][0].decode()


def scores(answers):
    return [[*step.values()] for each in answers for step in json.loads(each["logprobs"][0])]


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    repository, examples = tmp_path_factory.mktemp("portable"), CHECKOUT / "model_repository"
    settings = shutil.copytree(examples / "smollm", repository / "smollm") / "1/model.json"
    # So that it gives the same answers on every processor.
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"dtype": "float32"}))
    # The environment of the `local` stack, which other tests need anyway.
    local = build_release(examples, ["linear_regression_model", "sentiment", "smollm"])
    (repository / "smollm/requirements.txt").write_text("\n".join(requirements(local)))
    with serve(repository) as served:
        yield Backend(served, "smollm", "structured_outputs")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    repository = tmp_path_factory.mktemp("nvidia") / "models"
    models = [nvidia_vllm.write_model(repository, f"r{each}", release=each) for each in SPELLINGS]
    with nvidia_vllm.serve(repository) as served:
        yield {each.release: Backend(served, each.name, each.spelling, each) for each in models}


@pytest.fixture
def nvidia(stand_ins):
    yield stand_ins["25.11"]
    stand_ins["25.11"].scripted.reset()


@pytest.fixture(params=["portable", "nvidia"])
def either(request):
    backend = request.getfixturevalue(request.param)
    if backend.scripted:  # What SmolLM2 says.
        backend.scripted.answer(" Paris", ".", " Paris", " is", when=FRANCE, endless=True)
        backend.scripted.answer("yes", when="<|im_start|>")
    return backend


@pytest.mark.parametrize(("verdict", "given", "words"), CASES, ids=lambda value: str(value)[:50])
def test_strict_mode_refuses_what_nvidias_refuses_or_misreads(
    portable, stand_ins, verdict, given, words
):
    sampling = {"max_tokens": 2} | given
    for nvidia in stand_ins.values():
        nvidia.scripted.reset()
        theirs = nvidia.ask(sampling)[-1]
        (call,) = nvidia.scripted.calls
        nvidia.scripted.reset()
        assert verdict == (FAILS if isinstance(theirs, str) else MISREAD if call.misread else SOUND)
        ours = Backend(portable.served, portable.name, nvidia.spelling).ask(sampling)[-1]
        assert isinstance(ours, str) == (verdict != SOUND), ours
        for error in (each for each in (ours, theirs) if isinstance(each, str)):
            assert error.startswith("Error generating stream: ")
            assert words in error


@pytest.mark.parametrize(
    "given",
    [{"seed": None}, {"ignore_eos": "false"}, {"n": 2}, {"logit_bias": {"65": 1}}, {"seed": -1}],
    ids=str,
)
def test_a_direct_caller_is_still_forgiven(portable, given):
    assert said(portable.ask({"max_tokens": 1} | given, strict=False))[1] == 1


def test_each_release_knows_only_its_own_spelling(stand_ins):
    for nvidia, spelling in zip(stand_ins.values(), reversed(SPELLINGS.values()), strict=True):
        assert "has no attribute" in nvidia.ask({spelling: '{"json_object": true}'})[-1]


def test_both_stream_the_same_tensors_counts_and_logprobs(either):
    answers = either.ask({"temperature": 0, "max_tokens": 2, "logprobs": 3})

    assert said(answers) == (" Paris.", 2, "length")
    assert [each["finish_reason"].tolist() for each in answers] == [[b"None"], [b"length"]]
    assert {each["num_input_tokens"].shape for each in answers} == {()}
    assert [step[0]["decoded_token"] for step in scores(answers)] == [" Paris", "."]
    for step in scores(answers):
        assert len(step) == 3
        assert step[0]["rank"] == 1
        assert 0 > step[0]["logprob"] >= step[1]["logprob"] >= step[2]["logprob"]


@pytest.mark.parametrize("stream", [True, False])
def test_both_count_the_token_that_completes_a_stop_string(either, stream):
    answers = either.ask({"temperature": 0, "stop": ["ris."]}, stream=stream)
    assert said(answers) == (" Pa", 2, "stop")


def test_both_count_and_score_the_end_token_and_rule_out_all_others(either):
    sampling = {"temperature": 0, "logprobs": 2, "STRUCTURE": '{"choice": ["yes"]}'}
    answers = either.ask(sampling, chat("Say yes."))
    text, tokens, reason = said(answers)
    end, other = scores(answers)[-1]

    assert (text, tokens, reason) == ("yes", len(scores(answers)), "stop")
    assert (end["decoded_token"], end["logprob"], other["logprob"]) == ("<|im_end|>", 0, -math.inf)
    at_limit = either.ask(sampling | {"max_tokens": tokens}, chat("Say yes."))
    assert said(at_limit) == ("yes", tokens, "length")


def test_both_name_the_maximum_length_for_a_long_prompt(either):
    assert "maximum model length of 2048" in either.ask({}, " a" * 2048)[-1]


def test_the_stand_in_holds_text_back_joins_tokens_and_fails_in_mid_stream(nvidia):
    nvidia.scripted.answer("ab", ["c", "<|im_start|>", b"\xc3"], b"\xa9", Fail("lost"))
    *answers, error = nvidia.ask({"stop": "xy"})
    assert [said([each])[:2] for each in answers] == [("a", 1), ("b", 3), ("c", 1)]
    assert error == "Error generating stream: lost"


def test_the_stand_in_notices_that_a_client_left_only_when_it_goes_on(nvidia):
    model = nvidia.scripted
    model.answer("a", Stall(), *"b" * 500, pace=0.01)
    with nvidia.asking({"max_tokens": 1000}):
        wait_for(lambda: [call.outcome for call in model.calls] == ["stalled"])
    time.sleep(0.1)
    assert model.calls[0].outcome == "stalled"
    model.resume()
    wait_for(lambda: model.calls[0].outcome == "cancelled", 30)
    assert 1 < model.calls[0].made < 500


def test_smollm_keeps_to_each_structure_in_a_batch_beside_free_and_bad_requests(portable):
    def ask(case):
        question, structure, seed = case
        given = {"guided_decoding": json.dumps(structure)} if structure else {}
        given |= {"max_tokens": 60, "seed": seed} if seed else {"max_tokens": 7, "temperature": 0}
        answer = generate(portable.served, "smollm", chat(question), **given)
        return answer.get("text_output") or answer["error"]

    capital = "What is the capital of France?"
    free, choice, year, bad, *people = together(
        ask,
        [
            (capital, None, 0),
            (capital, {"choice": ["Rome", "Paris", "Berlin"]}, 0),
            ("In which year did the Second World War end?", {"regex": r"\d{4}"}, 0),
            (capital, {"json": {"type": "text"}}, 0),
            *(("Describe Ann, 31, as JSON.", {"json": PERSON}, seed) for seed in (1, 2, 3)),
        ],
    )

    assert (free, choice) == ("The capital of France is Paris.", "Paris")
    assert re.fullmatch("[0-9]{4}", year)
    assert bad.startswith("Grammar error: ")
    for person in people:
        jsonschema.validate(json.loads(person), PERSON)


@pytest.mark.exhaustive
def test_a_structure_that_never_compiles_holds_up_no_other_request(portable):
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(portable.ask, {"STRUCTURE": json.dumps({"regex": "a?" * 50_000})})
        time.sleep(0.2)
        sampling = {"temperature": 0, "STRUCTURE": '{"choice": [" Paris"]}'}
        assert said(portable.ask({"temperature": 0, "max_tokens": 1}))[0] == " Paris"
        assert not slow.done()
        assert said(portable.ask(sampling))[0] == " Paris"
        assert "too complex" in slow.result()[-1]
