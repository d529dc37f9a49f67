"""The figures for one model, against known ones and for any input."""

import json
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tritonup.check.test_gguf import gguf
from tests.tritonup.sizing import support as known
from tritonup.backends.served.vllm.gguf_header import read_file
from tritonup.sizing.architecture import Architecture, count_parameters, from_config, from_name
from tritonup.sizing.hardware import GIB
from tritonup.sizing.language import LanguageModel
from tritonup.sizing.record import size_files, size_gguf_files

QUICK = settings(max_examples=100, deadline=None, derandomize=True)


def model_of(sized, **own):
    record = json.loads(sized.files["1/size.json"])
    del record["model"]
    return LanguageModel(sized.keys | own, Architecture(**record))


def added(config, parameters, **own):
    return model_of(size_files("a/b", config, parameters=parameters), **own)


@pytest.mark.parametrize(
    ("model", "per_token"),
    [(known.SMOLLM, 23_040), (known.LLAMA_8B, 128 * 1024), (known.LLAMA_70B, 320 * 1024)],
)
def test_the_cache_of_a_token(model, per_token):
    assert added(*model).bytes_per_token == per_token
    assert added(*model).cache == 8192 * per_token
    assert added(*model, kv_cache_dtype="fp8").bytes_per_token == per_token // 2


def test_the_figures_are_those_in_published_logs_of_vllm():
    assert added(*known.LLAMA_8B).weights / GIB == pytest.approx(14.99, rel=0.005)
    qwen = added(*known.QWEN3_8B)
    assert qwen.weights / GIB == pytest.approx(15.27, rel=0.005)
    assert 1.43 <= qwen.working / GIB <= 1.43 * 1.25  # Activations, and what is not torch's.
    assert qwen.graphs / GIB == pytest.approx(0.54, rel=0.1)


@pytest.mark.parametrize("model", [known.SMOLLM, known.QWEN_1_5B, known.LLAMA_70B])
def test_a_config_alone_gives_the_size_as_a_guess(model):
    assert count_parameters(model[0]) == pytest.approx(model[1], rel=0.01)
    guess = added(model[0], 0)
    assert guess.shape.guessed and guess.weights == pytest.approx(2 * model[1], rel=0.01)


def test_the_table_agrees_with_a_models_own_config():
    listed = LanguageModel({"max_model_len": 8192}, from_name("meta-llama/Llama-3.2-3B-Instruct"))
    assert listed.within_share == pytest.approx(added(*known.LLAMA_3B).within_share, rel=0.005)


def test_weights_count_as_they_are_served():
    config, parameters = known.LLAMA_8B
    assert added(config | {"torch_dtype": "float32"}, parameters).weights == 2 * parameters
    assert added(config, parameters, dtype="float32").weights == 4 * parameters
    packed = config | {"quantization_config": {"quant_method": "awq"}}
    sized = size_files("a/b", packed, weight_bytes=5_730_000_000, parameters=1_980_000_000)
    assert model_of(sized).weights == 5_730_000_000


def test_a_gguf_file_is_sized_by_its_header_or_else_by_its_length(tmp_path):
    header = read_file(gguf(tmp_path / "m.gguf", billions=8))
    model = model_of(size_gguf_files("a/b/m.gguf", [header]))
    assert model.weights == pytest.approx(8e9 * 4.5 / 8, rel=0.001)
    assert (model.tokens, model.bytes_per_token) == (4096, 128 * 1024)
    unread = model_of(size_gguf_files("a/b/m.gguf", [], weight_bytes=4 * GIB))
    assert unread.least == 4 * GIB and unread.within_share >= 6 * GIB


def test_windowed_and_latent_attention_cache_less():
    config, parameters = known.LLAMA_8B
    kinds = ["sliding_attention", "full_attention"] * 16
    windowed = config | {"sliding_window": 1024, "layer_types": kinds}
    model = added(windowed, parameters, max_model_len=65536, max_num_batched_tokens=1024)
    assert model.cache == 64 * 1024 * (65536 + 2048)
    assert model.least == model.weights, "vLLM's own way with windows is not certain."
    deepseek = {"num_hidden_layers": 61, "kv_lora_rank": 512, "qk_rope_head_dim": 64}
    assert added(deepseek, 1).bytes_per_token == 70_272


def test_a_split_leaves_each_gpu_at_least_one_head():
    whole = added(*known.QWEN_1_5B)
    split = added(*known.QWEN_1_5B, tensor_parallel_size=4)
    assert (split.weights, split.cache) == (whole.weights // 4, whole.cache // 2)


@pytest.mark.parametrize(
    ("config", "length"),
    [
        (known.LLAMA_8B[0], 8192),
        ({"n_positions": 1024}, 1024),
        ({"text_config": {"max_position_embeddings": 4096}}, 4096),
        ({"max_position_embeddings": 32768, "model_max_length": 2048}, 2048),
        ({}, None),
    ],
)
def test_the_length_is_never_more_than_the_model_reads(config, length):
    assert size_files("a/b", config).keys.get("max_model_len") == length


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=3,
) | st.integers(1, 4096)
CONFIG_KEYS = [*known.SMOLLM[0], "sliding_window", "layer_types", "rope_scaling", "text_config"]
CONFIG_KEYS += ["kv_lora_rank", "sliding_window_pattern", "head_dim", "num_experts"]
OWN_KEYS = ["max_model_len", "tensor_parallel_size", "pipeline_parallel_size", "dtype"]
OWN_KEYS += ["cpu_offload_gb", "kv_cache_memory_bytes", "quantization", "max_num_seqs"]


@QUICK
@given(
    st.dictionaries(st.sampled_from(CONFIG_KEYS), ANYTHING, max_size=5),
    st.dictionaries(st.sampled_from(OWN_KEYS), ANYTHING, max_size=4),
)
def test_the_lower_bound_is_below_the_estimate_whatever_the_files_say(config, own):
    model = added(known.SMOLLM[0] | config, 10**9, **own)
    assert 0 <= model.weights <= model.least < model.within_share


@QUICK
@given(st.integers(1, 10**6), st.integers(0, 10**6), st.integers(0, 4096), st.integers(1, 8))
def test_a_longer_context_never_needs_less(tokens, more, window, period):
    config = known.LLAMA_3B[0] | {"sliding_window": window, "sliding_window_pattern": period}
    short, long = (added(config, 10**9, max_model_len=n) for n in (tokens, tokens + more))
    assert short.cache <= long.cache <= long.bytes_per_token * (tokens + more)


def test_a_record_holds_all_that_a_config_tells():
    config = known.LLAMA_8B[0] | {"sliding_window": 9, "sliding_window_pattern": 2}
    recorded = model_of(size_files("a/b", config, weight_bytes=7)).shape
    assert asdict(recorded) == asdict(from_config(config, 7))
