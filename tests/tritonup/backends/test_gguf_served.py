"""GGUF models on a local stack, against what transformers answers with their originals."""

import json
import math
import shutil
from types import SimpleNamespace

import pytest

from tests.rig import downloads, hub
from tests.support.environment import CHECKOUT
from tests.support.project import Project
from tests.support.triton import free_ports
from tests.tritonup.backends.support.calls import generate
from tests.tritonup.backends.support.environment import python_for, run_script
from tests.tritonup.backends.support.gguf_vocabularies import CASES
from tests.tritonup.check.support.build import write
from tritonup.repository import build_release
from tritonup.targets.local.runtime import requirements

pytestmark = [pytest.mark.integration, pytest.mark.exhaustive]

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The `local` stack's models, whose environment other tests need anyway.
EXAMPLES = (CHECKOUT / "model_repository", ["linear_regression_model", "sentiment", "smollm"])
PROMPTS = [
    "The capital of France is",
    "One, two, three, four, five, six,",
    "def add(a, b):\n    return",
    "Alice gave Bob a red ball and Carol a blue kite. So the ball now belongs to",
    "Prices:  12  345 é 日本 🙂 <|im_start|> and the largest of these numbers is",
    "Water freezes at zero degrees and boils at one hundred. " * 4 + "Water freezes at",
]
ROUNDING = 0.3


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gguf") / ("1" * 40)


@pytest.fixture(scope="module")
def answers(folder):
    """By model, and by "original" or a way to load its GGUF, each prompt's likeliest tokens."""
    folder.mkdir()
    snapshot = downloads.snapshot(SMOLLM)
    return run_script(python_for(*EXAMPLES), "gguf_models.py", folder, snapshot, given=PROMPTS)


@pytest.fixture(scope="module")
def stack(folder, answers, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stack"))
    engines = {
        "four_bits": {"model": "smollm-Q4_0.gguf"},
        "from_hub": {"model": "acme/tiny-GGUF:F32", "tokenizer": SMOLLM, "dtype": "float32"},
    }
    for name, engine in engines.items():
        files = {"config.pbtxt": 'backend: "vllm"', "1/model.json": json.dumps(engine)}
        files["requirements.txt"] = "\n".join(
            line for line in requirements(build_release(*EXAMPLES)) if "gguf" not in line
        )
        write(project.models / name, files)
    shutil.move(folder / "smollm-Q4_0.gguf", project.models / "four_bits/1")
    with hub.on_loopback({"acme/tiny-GGUF": folder}) as (url, downloaded):
        project.env |= {"HF_ENDPOINT": url, "HF_HUB_CACHE": str(project.workdir / "hub")}
        project.init_stack("local", models=list(engines), port=free_ports())
        try:
            project.up("local")
            url = project.outputs("local")["httpUrl"]
            yield SimpleNamespace(project=project, http_url=url, downloaded=downloaded)
        finally:
            project.destroy("local")


def ask(stack, model):
    """In the form of `answers`."""
    options = {"max_tokens": 1, "temperature": 0, "logprobs": 20}
    options |= {"return_logprobs": True, "return_num_input_tokens": True}
    for reply in (generate(stack, model, prompt, **options) for prompt in PROMPTS):
        top = {token: each["logprob"] for token, each in json.loads(reply["logprobs"])[0].items()}
        yield {"tokens": reply["num_input_tokens"], "top": top}


def distance(ours, theirs):
    """The probability that their likeliest tokens lose in our answer, from 0 to 1, on average."""
    moved = 0
    for one, other in zip(ours, theirs, strict=True):
        assert one["tokens"] == other["tokens"]
        shared = one["top"].keys() & other["top"].keys()
        moved += 1 - sum(math.exp(min(one["top"][token], other["top"][token])) for token in shared)
        moved -= 1 - sum(map(math.exp, other["top"].values()))  # What lies beyond its own list.
    return moved / len(PROMPTS)


def assert_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert one["tokens"] == other["tokens"]
        assert one["top"] == pytest.approx(other["top"], abs=1e-3)


def test_four_bits_answer_nearly_as_the_original_and_misordered_rows_do_not(stack, answers):
    original = answers["smollm"]["original"]
    rounded = distance(ask(stack, "four_bits"), original)
    misordered = distance(answers["smollm"]["misordered"], original)
    print(f"Probability moved: {rounded:.3f} in 4 bits, {misordered:.3f} with misordered rows")
    assert 0 < rounded < ROUNDING < misordered


def test_infer_chats_with_the_template_in_the_file_and_the_answer_ends_by_itself(stack):
    question = "What is the capital of France?"
    printed = stack.project.tritonup("infer", "four_bits", question, "--chat", "-s", "local").stdout
    assert printed.strip() == "The capital of France is Paris."


@pytest.mark.parametrize("architecture", ["llama", "qwen2", "qwen3"])
def test_each_architecture_answers_exactly_as_its_original(answers, architecture):
    assert_same(answers[architecture]["header"], answers[architecture]["original"])


@pytest.mark.parametrize("architecture", ["llama", "gemma3"])
def test_hf_config_path_stretches_the_context_once_and_not_twice(answers, architecture):
    assert_same(answers[architecture]["config"], answers[architecture]["original"])


@pytest.mark.parametrize("kind", CASES)
def test_each_kind_of_vocabulary_gives_the_tokens_that_llama_cpp_does(answers, kind):
    vocabulary, text, tokens = CASES[kind]
    ids = [vocabulary["tokens"].index(token) for token in tokens.split()]
    found = answers["tokenized"][kind]
    assert (found["ids"], found["text"]) == (ids, text)


@pytest.mark.parametrize("kind", CASES)
def test_each_kind_of_vocabulary_can_be_held_to_a_structure(answers, kind):
    assert answers["tokenized"][kind]["guided"] == ["ab c\n", "bc  abc"]


def test_a_served_file_gives_structured_output(stack):
    structure = json.dumps({"choice": [" Rome", " Paris"]})
    answer = generate(stack, "four_bits", PROMPTS[0], temperature=0, structured_outputs=structure)
    assert answer["text_output"] == " Paris"


def test_a_split_gemma_on_the_hub_is_served_and_no_other_weights_are_downloaded(stack, answers):
    assert_same(ask(stack, "from_hub"), answers["gemma3"]["original"])
    weights = [name for name in stack.downloaded if name.endswith((".gguf", ".safetensors"))]
    assert weights == [f"acme/tiny-GGUF/gemma3/gemma3-F32-0000{n}-of-00002.gguf" for n in (1, 2)]


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("lacking", "lacks blk.1.ffn_up.weight"),
        ("spare", "blk.0.attn_q_norm.weight has no use"),
        ("misfit", "attn_q.weight has the shape [64, 64], not [32, 64]"),
        ("layers", "its block_count is 2,147,483,647"),
        ("heads", "does not give its attention.head_count"),
        ("vocabulary", "has no vocabulary"),
    ],
)
def test_weights_that_do_not_suit_their_config_are_refused_and_not_made_up(answers, fault, says):
    assert says in answers["refusals"][fault]
