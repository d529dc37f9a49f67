"""Several models on one GPU: their shares in a release, and the cheapest machine for them."""

import json
import re
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tritonclient.grpc.model_config_pb2 import ModelConfig

from tests.tritonup.check.support.build import X_TO_Y, findings, only, python_model, write
from tests.tritonup.check.test_fit import DROPLET, H100S, SMALL, T4, hub, llm, sparse  # noqa: F401
from tests.tritonup.sizing import support as known
from tests.tritonup.sizing.support import EMBEDDER, chat, embedder
from tritonup.check import check_repository
from tritonup.repository import build_release
from tritonup.rollout.changes import reload_obstacles
from tritonup.settings import parse_settings
from tritonup.sizing import fit
from tritonup.sizing.architecture import Architecture
from tritonup.sizing.hardware import GIB, MIB, Gpus
from tritonup.sizing.language import LanguageModel
from tritonup.sizing.needs import CONTEXT, Need
from tritonup.sizing.shares import divide
from tritonup.sizing.summary import catalogue_of
from tritonup.targets import CLOUDS

SHARE = "gpu_memory_utilization"
THREE = chat("a", known.LLAMA_3B) | chat("b", known.QWEN_1_5B) | embedder()


def shares(root, files=None, names=()):
    release = build_release(write(root, files or {}), names)
    llms = (model for model in release.models if model.backend == "vllm")
    return {model.name: model.engines["1/model.json"].get(SHARE) for model in llms}


def summary(root, files=None, **stack):
    outcome = check_repository(write(root, files or {}), parse_settings(stack or DROPLET))
    return "\n".join(outcome.memory)


def faults(root, files=None, **stack):
    return findings(root, files, **stack) + findings(root, None, "warning", **stack)


@pytest.mark.parametrize("gib", [20, 22.5, 45, 80, 141])
def test_two_chat_models_and_an_embedder_start_in_any_order(tmp_path, gib):
    """By vLLM's rules, with figures that are not sizing's own."""
    given_to, card = shares(tmp_path, THREE), gib * GIB
    # The weights, the cache of 8,192 tokens, and the activations.
    inside = {"a": (5.99 + 0.875 + 1.25) * GIB, "b": (2.88 + 0.22 + 1.45) * GIB}
    for order in permutations("abe"):
        free = card - 0.4 * GIB
        for name in order:
            if name == "e":
                free -= 2 * 0.8 * GIB
                continue
            free -= 0.4 * GIB
            assert inside[name] <= given_to[name] * card <= free
            free -= given_to[name] * card + 0.6 * GIB
        assert free > 0


def test_they_pass_the_check_and_their_own_files_stay_as_they_are(tmp_path):
    assert faults(tmp_path, THREE, **DROPLET) == findings(tmp_path, None, "note", **DROPLET) == []
    assert shares(tmp_path)["a"] > shares(tmp_path)["b"]
    assert (tmp_path / "a/1/model.json").read_text() == THREE["a/1/model.json"]


def test_each_stack_divides_its_gpu_among_its_own_models(tmp_path):
    assert shares(tmp_path, THREE, ["a"]) == {"a": None}
    assert shares(tmp_path, None, ["a", "e"])["a"] > shares(tmp_path)["a"]


def test_a_share_that_the_user_wrote_is_kept(tmp_path):
    given_to = shares(tmp_path, THREE | chat("a", known.LLAMA_3B, **{SHARE: 0.5}))
    assert given_to["a"] == 0.5 and 0.2 < given_to["b"] < 0.3


def test_a_share_that_leaves_no_room_is_named(tmp_path):
    error = only(findings(tmp_path, THREE | chat("a", known.LLAMA_3B, **{SHARE: 0.9}), **DROPLET))
    assert f"Remove `{SHARE}` from `a`" in error
    assert f"unless you remove `{SHARE}` from `a`" in summary(tmp_path)


def test_models_that_were_all_written_by_hand_are_released_as_written(tmp_path):
    sparse(tmp_path / "p/1/model.safetensors", 0.001)
    files = llm(SMALL, "a", max_model_len=2048) | llm(SMALL, "b") | python_model("p")
    assert shares(tmp_path, files) == {"a": None, "b": None}
    assert all(shares(tmp_path, embedder()).values())


def test_models_on_gpus_of_their_own_share_nothing(tmp_path):
    apart = {
        f"{n}/config.pbtxt": f'backend: "vllm" instance_group {{ gpus: {i} }}'
        for i, n in enumerate("ab")
    }
    assert shares(tmp_path, THREE | apart, ["a", "b"]) == {"a": None, "b": None}


def test_a_release_does_not_depend_on_line_ends_or_on_a_small_neighbours_bytes(tmp_path):
    def cut(root, files, size):
        write(root, files | python_model("p") | {"p/1/w.pt": bytes(size)})
        return build_release(root)["a"].digest

    def windows(text):
        text = text.decode() if isinstance(text, bytes) else text
        return text.replace("\n", "\r\n").encode("utf-16")

    saved = {path: windows(text) for path, text in THREE.items()}
    assert cut(tmp_path / "one", THREE, 1000) == cut(tmp_path / "two", saved, 900_000)


def test_a_changed_model_on_a_divided_gpu_restarts_triton(tmp_path):
    release = build_release(write(tmp_path, chat("a", known.SMOLLM) | embedder()))
    assert shares(tmp_path)["a"] < 0.45, "Twice its share is free, but the embedder is there."
    assert list(reload_obstacles(release, gpu=True, native_vllm=True)) == ["a"]
    assert reload_obstacles(release, gpu=False, native_vllm=False) == {}


def test_what_cannot_fit_is_refused_and_the_size_that_is_named_holds_it(tmp_path):
    error = only(findings(tmp_path, THREE | chat("b", known.LLAMA_8B), **DROPLET))
    assert re.search(r"of one RTX 4000 Ada.*`b` 18\.\d GiB, `a` 9\.\d GiB, `e` 1\.\d GiB", error)
    assert "cheapest `size` that holds the stack's models is gpu-6000adax1-48gb ($1.57" in error
    assert faults(tmp_path, **DROPLET | {"size": "gpu-6000adax1-48gb"}) == []
    assert "`instanceType` that holds the stack's models is ml.g6e.xlarge" in only(
        findings(tmp_path, **T4)
    )


def test_a_model_that_no_card_holds_is_offered_several(tmp_path):
    error = only(findings(tmp_path, chat("a", known.LLAMA_70B), **DROPLET))
    assert 'gpu-h100x8-640gb ($35.28 an hour), with `"tensor_parallel_size": 2` for `a`' in error
    assert faults(tmp_path, chat("a", known.LLAMA_70B, tensor_parallel_size=2), **H100S) == []
    huge = summary(tmp_path, chat("a", (known.LLAMA_70B[0], 10**12)))
    assert "No DigitalOcean size that tritonup knows holds them." in huge


def test_the_summary_has_each_model_and_each_cloud(tmp_path):
    assert summary(tmp_path, THREE).splitlines() == [
        "GPU memory, estimated:",
        "  a    9.3 GiB: weights 6.0, KV cache 0.9 for 8,192 tokens, overhead 2.5",
        "  b    5.8 GiB: weights 2.9, KV cache 0.2 for 8,192 tokens, overhead 2.7",
        "  e    1.9 GiB: 2 instances, each weights 0.04, overhead 0.9",
        "With Triton's own 0.5 GiB, that is 17.5 GiB. It fits the stack's RTX 4000 Ada (20.0 GiB).",
        "The cheapest on DigitalOcean is gpu-4000adax1-20gb ($0.76 an hour).",
        "The cheapest on SageMaker is ml.g6.xlarge ($1.13 an hour in US East), given an image "
        "with vLLM.",
    ]
    assert summary(tmp_path, target="local") == ""
    assert "ml.g4dn.xlarge ($0.74" in summary(tmp_path, target="ssh", host="example", models="e")


def test_no_machine_is_named_for_a_model_of_unknown_size(tmp_path):
    said = summary(tmp_path, llm("acme/chat") | embedder())
    assert "the size of `m` is not known" in said and "cheapest" not in said


def test_an_engine_model_counts_by_its_precision_and_instances(tmp_path):
    def predicted(**own):
        return fit.predicted_bytes(build_release(write(tmp_path, embedder(**own))), 80 * GIB)["e"]

    one = EMBEDDER + "instance_group { count: 1 }"
    assert predicted() == 2 * predicted(config=one)
    assert predicted(max_batch_tokens=4096) < predicted() < predicted(precision="float32")
    assert 14e9 + CONTEXT < predicted(parameters=7 * 10**9) < 14e9 + 4 * GIB
    assert predicted(config=EMBEDDER + "instance_group { kind: KIND_CPU }") == 0
    large = embedder(parameters=7 * 10**9, precision="float32")
    assert "need 26.1 GiB" in only(findings(tmp_path, large, **DROPLET))


def test_a_language_model_is_predicted_to_fill_its_share(tmp_path):
    predicted = fit.predicted_bytes(build_release(write(tmp_path, THREE)), 80 * GIB)
    assert predicted["a"] == int(shares(tmp_path)["a"] * 80 * GIB) + GIB
    assert sum(predicted.values()) + CONTEXT < 80 * GIB


def test_an_exported_program_counts_by_its_file(tmp_path):
    files = {"x/config.pbtxt": f'backend: "tritonup"\n{X_TO_Y}', "x/requirements.txt": "torch"}
    files["x/1/model.json"] = '{"task": "torch-export", "model": "model.pt2"}'
    write(tmp_path, files | {"x/1/model.pt2": b"\1" * 4096})
    sparse(tmp_path / "x/1/model.pt2", 21)
    assert "need 21.0 GiB" in only(findings(tmp_path, **DROPLET))


@pytest.mark.parametrize(
    ("record", "says"),
    [
        ('{"model": "acme/other", "weight_bytes": 9}', "does not describe `acme/a`"),
        ('{"model": "acme/a",\n"layers": "28"}', 'size.json:2: `layers` cannot be "28"'),
        ('{"model": "acme/a", "heads": -1}', "`heads` cannot be -1"),
        ("[]", "JSON object"),
        ("{", "not valid JSON"),
    ],
)
def test_a_record_that_is_stale_or_damaged_is_ignored_with_a_warning(tmp_path, record, says):
    files = chat("a", known.LLAMA_70B) | {"a/1/size.json": record}
    assert says in only(faults(tmp_path, files, **DROPLET))
    assert json.loads(build_release(tmp_path)["a"].files[0].source)["model"] == "acme/a"


@st.composite
def crowds(draw):
    """Language models that claim no share, and others."""
    needs = []
    for index in range(draw(st.integers(2, 5))):
        config = ModelConfig(instance_group=[{"count": draw(st.integers(1, 2))}])
        size = draw(st.integers(1, 300)) * 64 * MIB
        if index and draw(st.booleans()):
            needs.append(Need(f"m{index}", 1, config, size, added=True))
        else:
            shape = Architecture(size, "float16", False, 24, 16, 4, 64, draw(st.integers(1, 9000)))
            needs.append(
                Need(f"m{index}", 1, config, language=LanguageModel({}, shape), added=True)
            )
    return divide(needs)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(crowds(), st.floats(1, 10))
def test_the_shares_hold_on_every_card_that_is_large_enough_and_on_no_other(needs, times):
    placed = [(need, need.copies(1)[0]) for need in needs]
    least = CONTEXT + sum(need.enough * count for need, count in placed)
    card = int(least * times) + 1
    assert not fit.holds(needs, Gpus("small", 1, "9.0", least - 1))
    assert fit.holds(needs, Gpus("large", 1, "9.0", card)) or max(n.share for n in needs) == 0.9
    taken = CONTEXT + sum(fit.takes(need, card) * count for need, count in placed)
    assert taken <= card * 1.01, "Each share is rounded up to a thousandth."


@settings(max_examples=40, deadline=None, derandomize=True)
@given(crowds(), st.sampled_from(list(CLOUDS.values())))
def test_no_cheaper_machine_holds_the_models(needs, cloud):
    catalogue = catalogue_of(cloud)
    offer = fit.cheapest(needs, catalogue)
    holding = [one.hourly_usd for one in catalogue.machines if fit.holds(needs, one.gpus)]
    if offer and offer.spread:
        assert offer.machine.hourly_usd <= min(holding, default=1000)
    else:
        assert (offer and offer.machine.hourly_usd) == min(holding, default=None)
