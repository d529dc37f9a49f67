"""What `check` says of a language model on a CPU. benchmarks/memory.py measures the real one."""

import os
from dataclasses import replace

import psutil
import pytest

from tests.tritonup.check.support.build import findings, only, write
from tests.tritonup.check.test_fit import DROPLET, hub, llm  # noqa: F401
from tests.tritonup.check.test_gguf import LOCAL, PORTABLE, gguf
from tritonup.check import check_repository, main_memory, memory, trial
from tritonup.check import run as check_run
from tritonup.progress import silent
from tritonup.settings import parse_settings
from tritonup.sizing import computer as sizing_computer
from tritonup.sizing.architecture import from_config, from_gguf_names, from_name
from tritonup.sizing.computer import Computer, this_computer
from tritonup.sizing.hardware import GIB
from tritonup.sizing.language import LanguageModel
from tritonup.sizing.main_memory import Footprint
from tritonup.targets.local import profile as local_profile

pytestmark = pytest.mark.usefixtures("hub")

LAPTOP = Computer("this computer", 16 * GIB, has_bfloat16=False)
NEWER, ARM = replace(LAPTOP, has_bfloat16=True), replace(LAPTOP, is_x86=False)
LLAMA_1B = {"model_type": "llama", "dtype": "bfloat16", "tie_word_embeddings": True}
LLAMA_1B |= {"vocab_size": 128256, "hidden_size": 2048, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8}
PARAMETERS, TABLE = 1_235_814_400, 128256 * 2048


@pytest.fixture(autouse=True)
def use(monkeypatch):
    def use(computer, *, gpu=False):
        monkeypatch.setattr(main_memory, "this_computer", lambda: computer)
        monkeypatch.setattr(local_profile, "this_computer", lambda: computer)
        monkeypatch.setattr(local_profile, "has_gpu", lambda: gpu)

    use(LAPTOP)
    return use


def footprint(computer=LAPTOP, config=(), **values):
    config = LLAMA_1B | dict(config)
    shape = from_config(config, PARAMETERS * (4 if config["dtype"] == "float32" else 2))
    return Footprint(LanguageModel(values, shape, unpacks=True), computer)


@pytest.mark.parametrize(
    ("computer", "family", "saved", "asked", "weight", "tables", "cached"),
    [
        (LAPTOP, "llama", "bfloat16", "auto", 2, 2, 4),
        (LAPTOP, "qwen3", "float32", "half", 2, 2, 4),
        (LAPTOP, "llama", "bfloat16", "float32", 4, 1, 4),
        (LAPTOP, "llama", "float32", "auto", 4, 1, 4),
        (LAPTOP, "gemma3_text", "bfloat16", "bfloat16", 4, 2, 4),
        (NEWER, "gemma3_text", "float16", "auto", 2, 2, 2),
        (NEWER, "gemma3_text", "float32", "auto", 4, 2, 4),
        (NEWER, "llama", "bfloat16", "auto", 2, 2, 2),
        (ARM, "llama", "bfloat16", "auto", 4, 1, 4),
        (Computer(), "gpt2", "bfloat16", "auto", 4, 2, 4),
    ],
)
def test_the_sizes_are_those_that_the_engine_picks(
    computer, family, saved, asked, weight, tables, cached
):
    one = footprint(computer, {"dtype": saved, "model_type": family}, dtype=asked, max_model_len=9)
    assert one.weights == (PARAMETERS + TABLE * (tables - 1)) * weight
    assert one.cache == 9 * 16 * 2 * 8 * 64 * cached


def test_a_model_with_its_own_code_is_widened():
    assert footprint(config={"auto_map": {"AutoModel": "own.Model"}}).weight_bytes == 4


def test_a_model_of_no_recorded_family_is_not_refused_for_a_guess():
    one = footprint(config={"model_type": ""}, model="acme/zephyr")
    assert (one.weight_bytes, one.least) == (4, 2 * PARAMETERS)


def test_an_output_layer_of_its_own_is_held_twice_only_while_it_is_copied():
    untied = footprint(NEWER, {"tie_word_embeddings": False})
    assert (untied.weights, untied.enough) == (2 * PARAMETERS, untied.loaded + 2 * TABLE)


def test_a_mapped_checkpoint_counts_in_the_peak_and_not_against_the_memory():
    one = footprint(ARM)
    assert (one.loading, one.enough) == (6 * PARAMETERS + one.runtime, one.loaded)


def test_on_a_gpu_only_vllm_halves_a_float32_checkpoint():
    shape = from_config(LLAMA_1B | {"dtype": "float32"}, 4 * PARAMETERS)
    assert LanguageModel({}, shape).weights == 2 * PARAMETERS
    assert LanguageModel({}, shape, unpacks=True).weights == 4 * PARAMETERS


@pytest.mark.parametrize(
    ("name", "parameters", "bits"),
    [
        ("a/m-7B-GGUF:Q8_0", 7e9, 8.5),
        ("a/m-7B-GGUF:UD-IQ2_XXS", 7e9, 2.5),
        ("a/m-7B-GGUF:BF16", 7e9, 16),
        ("a/m-GGUF/m-270m-q4_k_m.gguf", 27e7, 4.5),
        ("a/Qwen_Qwen3-8B-GGUF:Q6_K", 8.19e9, 6.5),
    ],
)
def test_a_name_on_the_hub_tells_the_size_and_the_quantization(name, parameters, bits):
    shape = from_gguf_names(name, name.partition(":")[0])
    assert (shape.parameters, shape.weight_bytes) == pytest.approx(
        (parameters, parameters * bits / 8)
    )
    assert shape.guessed


def test_without_its_config_a_small_model_is_taken_to_be_tied():
    tied = [from_name(f"Qwen/Qwen3-{size}").shares_table for size in ("0.6B", "4B", "8B")]
    assert tied == [True, True, False]


@pytest.mark.parametrize("stack", [{}, LOCAL])
def test_a_gguf_file_gets_its_real_figure_and_the_reason(tmp_path, stack):
    gguf(tmp_path / "m/1/m.gguf", billions=4)
    note = only([n for n in findings(tmp_path, llm("m.gguf"), "note", **stack) if "takes" in n])
    assert "`m` takes about 7.9 GiB of memory on this computer's CPU" in note
    assert "saved in 2.1 GiB, but the portable engine unpacks them to 2 bytes each" in note
    assert "4,096 tokens adds 1.0 GiB of KV cache" in note and "computer has 16.0 GiB" in note


def test_weights_that_cannot_fit_are_refused_unless_they_can_swap_or_be_halved(tmp_path, use):
    gguf(tmp_path / "m/1/m.gguf", "gemma3", billions=5)
    error = only(findings(tmp_path, llm("m.gguf"), **LOCAL))
    assert "takes about 19.1 GiB" in error and "A smaller quantization saves no memory" in error
    assert findings(tmp_path) == []
    use(replace(LAPTOP, swap=8 * GIB))
    assert "has only 16.0 GiB" in only(findings(tmp_path, None, "warning", **LOCAL))
    use(NEWER)
    assert "to 2 bytes each, so they take 9.3 GiB" in only(
        findings(tmp_path, None, "note", **LOCAL)
    )
    error = only(findings(tmp_path, llm("m.gguf", dtype="float32"), **LOCAL))
    assert 'Set `"dtype": "bfloat16"`' in error


def test_a_guess_is_only_a_warning_and_no_size_is_said_to_be_unknown(tmp_path):
    warning = only(findings(tmp_path, llm("a/b-70B-GGUF:Q2_K"), "warning", **LOCAL))
    assert "Going by its name, `m` takes about 261.2 GiB" in warning
    assert "cannot tell offline" in only(findings(tmp_path, llm("a/b:Q2_K"), "note", **LOCAL))


def test_a_checkpoint_that_doubles_is_treated_alike(tmp_path, use):
    use(ARM)
    error = only(findings(tmp_path, llm("Qwen/Qwen3-8B"), **LOCAL))
    assert "saved in 15.3 GiB, but the portable engine widens them to 4 bytes each" in error


def test_a_context_that_does_not_fit_is_named(tmp_path):
    name = "Qwen/Qwen3-4B"
    warning = only(findings(tmp_path, llm(name), "warning", **LOCAL))
    assert 'Set `"max_model_len": 15360` or less' in warning
    assert findings(tmp_path, llm(name, max_model_len=15360), "warning", **LOCAL) == []


def test_instances_and_models_add_up(tmp_path):
    for name in "mn":
        gguf(tmp_path / name / "1/m.gguf", billions=6)
    files = llm("m.gguf") | {f"n{path[1:]}": text for path, text in llm("m.gguf").items()}
    assert "25.2 GiB of memory together" in only(findings(tmp_path, files, **LOCAL))
    twice = {"m/config.pbtxt": 'backend: "vllm" instance_group { count: 2 kind: KIND_CPU }'}
    assert "Each of the 2 instances of `m`" in only(findings(tmp_path, twice, **LOCAL))


def test_a_server_without_a_gpu_is_refused_only_what_no_cpu_could_hold(tmp_path):
    stack = {"target": "kubernetes", "bucket": "example", "serviceAccount": "example"}
    stack |= {"gpus": 0, "memory": "8Gi"}
    gguf(tmp_path / "m/1/m.gguf", "gemma3", billions=3)
    warning = only(findings(tmp_path, llm("m.gguf"), "warning", **stack))
    assert "The pod has only 8.0 GiB" in warning and "AVX-512 BF16 needs half" in warning
    gguf(tmp_path / "m/1/m.gguf", "gemma3", billions=5)
    assert "The pod has only 8.0 GiB" in only(findings(tmp_path, **stack))


def test_only_a_model_on_the_cpu_of_a_gpu_host_is_counted_there(tmp_path):
    gguf(tmp_path / "m/1/m.gguf", billions=1)
    write(tmp_path, llm("m.gguf"))
    assert check_repository(tmp_path, parse_settings(PORTABLE)).on_cpu == ()
    write(tmp_path, {"m/config.pbtxt": 'backend: "vllm" instance_group { kind: KIND_CPU }'})
    assert "the server's CPU" in only(findings(tmp_path, None, "note", **PORTABLE))


def test_this_computers_gpu_is_asked_for_its_size(tmp_path, use, monkeypatch):
    program = tmp_path / "bin/nvidia-smi"
    write(tmp_path, {"bin/nvidia-smi": '#!/bin/sh\necho "NVIDIA RTX 4060, 8.9, 8188 MiB"\n'})
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(local_profile, "_gpus", local_profile._gpus.__wrapped__)
    use(LAPTOP, gpu=True)
    gguf(tmp_path / "models/m/1/m.gguf", billions=5)
    # No error, because torch may be unable to use the card, and then the CPU serves.
    assert findings(tmp_path / "models", llm("m.gguf"), **LOCAL) == []
    warning = only(findings(tmp_path / "models", None, "warning", **LOCAL))
    assert "9.3 GiB for unpacked weights" in warning and "RTX 4060's 8.0 GiB" in warning


def test_the_processors_flags_and_a_containers_limit_are_read(tmp_path, monkeypatch):
    write(tmp_path, {"cpu": "processor : 0\nflags : avx2 avx512_bf16\n\n", "limit": "1048576\n"})
    monkeypatch.setattr(sizing_computer, "_PROCESSOR", tmp_path / "cpu")
    monkeypatch.setattr(sizing_computer, "_CONTAINER_LIMIT", tmp_path / "limit")
    found = this_computer()
    assert (found.memory, found.has_bfloat16, found.is_x86) == (2**20, True, True)
    write(tmp_path, {"cpu": "processor : 0\nFeatures : asimd bf16\n\n", "limit": "max\n"})
    found = this_computer()
    assert found.memory > 2**20 and not found.has_bfloat16 and not found.is_x86


def test_the_models_are_measured_once_for_all_of_a_stacks_sizes(tmp_path, monkeypatch):
    calls, measure = [], memory.measure
    for module in (memory, check_run):
        monkeypatch.setattr(module, "measure", lambda *a, **k: calls.append(a) or measure(*a, **k))
    sizes = DROPLET | {"size": ["gpu-4000adax1-20gb", "gpu-h100x1-80gb"]}
    assert "RTX 4000 Ada" in only(findings(tmp_path, llm("Qwen/Qwen3-14B"), **sizes))
    assert len(calls) == 1


def test_a_trial_skips_a_file_that_fits_only_while_it_is_packed(tmp_path, monkeypatch):
    gguf(tmp_path / "m/1/m.gguf", billions=3)
    free = psutil.virtual_memory()._replace(available=4 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: free)
    monkeypatch.setattr(trial, "this_computer", lambda: LAPTOP)
    checked = check_repository(write(tmp_path, llm("m.gguf")))
    told = trial.try_repository(tmp_path, checked, None, silent)
    assert told.reasons == {"m": "It may take 6.0 GiB, and this computer has 4.0 GiB to spare."}
