import json
import os
import re

import pytest

from tests.support.environment import CHECKOUT
from tests.tritonup.check.support.build import X_TO_Y, findings, only, python_model, write
from tritonup.check import check_deployment
from tritonup.errors import RepositoryError
from tritonup.settings import parse_settings
from tritonup.settings.stack_file import load_yaml
from tritonup.sizing.computer import Computer
from tritonup.targets.local import profile as local_profile

NVIDIA = "nvcr.io/nvidia/tritonserver"
OWN_IMAGE = "123456789012.dkr.ecr.us-east-1.amazonaws.com/triton"
DROPLET = {"target": "digitalocean", "size": "gpu-4000adax1-20gb"}
H100S = {"target": "digitalocean", "size": "gpu-h100x8-640gb"}
T4 = {"target": "sagemaker", "instanceType": "ml.g4dn.xlarge", "image": f"{OWN_IMAGE}:25.09"}
LLAMA, SMALL = "meta-llama/Llama-3.2-3B-Instruct", "Qwen/Qwen3-0.6B"
TOKEN = {"env": {"HF_TOKEN": "made-up"}}
PLAN = {"m/config.pbtxt": 'platform: "tensorrt_plan"\n', "m/1/model.plan": "ftrt…"}


@pytest.fixture(autouse=True)
def hub(tmp_path_factory, monkeypatch):
    """An empty Hugging Face cache, no login, and no Hub to ask."""
    folder = tmp_path_factory.mktemp("hub")
    monkeypatch.setenv("HF_HUB_CACHE", str(folder))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_TOKEN_PATH", str(folder / "token"))
    return folder


def llm(model, name="m", group="kind: KIND_MODEL", **arguments):
    return {
        f"{name}/config.pbtxt": f'backend: "vllm"\ninstance_group {{ {group} }}',
        f"{name}/1/model.json": json.dumps({"model": model, **arguments}, indent=1),
    }


def backend(name):
    return {"m/config.pbtxt": f'backend: "{name}"', "m/1/model.savedmodel/saved_model.pb": ""}


def sparse(path, gib):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, int(gib * 2**30))


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("stacks/*.yaml")), ids=lambda file: file.name)
def test_the_example_models_fit_every_shipped_stack(file):
    values = {key.partition(":")[2]: value for key, value in load_yaml(file)["config"].items()}
    values |= TOKEN | ({"host": "example"} if values["target"] == "ssh" else {})
    if values["target"] == "kubernetes":
        values |= {"bucket": "example", "serviceAccount": "example"}
    values["modelRepository"] = CHECKOUT / "model_repository"
    assert check_deployment(parse_settings(values)) == []


def test_a_deployment_is_refused_with_every_error_of_the_selected_models(tmp_path):
    write(
        tmp_path,
        llm(LLAMA, "a", max_model_len=512) | python_model("b", "nme: 1") | python_model("c", "{"),
    )
    values = {"modelRepository": tmp_path, "models": "a, b", **DROPLET}
    with pytest.raises(RepositoryError, match=r"(?s)2 errors.*HF_TOKEN is not set.*`nme`"):
        check_deployment(parse_settings(values))


def test_a_deployment_goes_on_with_its_warnings(tmp_path):
    write(tmp_path, python_model() | {"m/.env": "A=1"})
    warning = only(
        check_deployment(parse_settings({"target": "local", "modelRepository": tmp_path}))
    )
    assert warning.file == tmp_path / "m/.env"


@pytest.mark.parametrize(
    ("files", "stack", "says"),
    [
        (backend("fil"), {"target": "local"}, "the local Triton has only"),
        (backend("tensorflow"), DROPLET, "no `tensorflow` backend since 25.03"),
        (backend("mine"), DROPLET, "Neither default image has the backend `mine`"),
        (backend("fil") | llm(SMALL, "n"), DROPLET, "both `vllm` and `fil`"),
        (backend("fil"), DROPLET | {"image": f"{NVIDIA}:25.11-pyt-python-py3"}, "-py3 lacks"),
        (llm(SMALL), {"target": "sagemaker"}, "AWS's Triton image lacks"),
    ],
)
def test_the_backend_must_be_in_the_image(tmp_path, files, stack, says):
    error = only(findings(tmp_path, files, **stack))
    assert error.startswith("m/config.pbtxt:1: ") and says in error


@pytest.mark.parametrize(
    ("files", "image"),
    [
        (backend("tensorflow"), f"{NVIDIA}:25.02-py3"),
        (backend("mine"), "example.com/mine:1"),
        (llm(SMALL), f"{NVIDIA}:25.11-py3"),
        (backend("mine") | {"m/libtriton_mine.so": ""}, None),
    ],
)
def test_a_backend_that_may_be_there_is_no_error(tmp_path, files, image):
    assert findings(tmp_path, files, **DROPLET, image=image) == []


def test_the_image_must_suit_the_driver(tmp_path):
    write(tmp_path, python_model())
    old, new = "al2-ami-sagemaker-inference-gpu-3-1", "al2023-ami-sagemaker-inference-gpu-4-1"
    assert "CUDA 13 needs driver 580" in only(findings(tmp_path, **T4, inferenceAmiVersion=old))
    hangs = findings(tmp_path, None, "warning", target="sagemaker", inferenceAmiVersion=new)
    assert "seen to hang" in only(hangs)
    ahead = findings(tmp_path, None, "warning", **DROPLET, image=f"{NVIDIA}:26.07-py3")
    assert "newer driver than the droplet's 580" in only(ahead)
    assert "not support the V100" in only(
        findings(tmp_path, **T4 | {"instanceType": "ml.p3.2xlarge"})
    )


def test_a_gated_model_needs_a_token_in_the_stack(tmp_path, monkeypatch):
    monkeypatch.setattr(local_profile, "this_computer", Computer)  # Its memory is beside the point.
    write(tmp_path, llm(LLAMA, max_model_len=2048))
    for stack in (DROPLET, {"target": "local"}):
        error = only(findings(tmp_path, **stack))
        assert error.startswith(f"m/1/model.json:2: {LLAMA} is gated, and HF_TOKEN is not set.")
        assert findings(tmp_path, **stack, **TOKEN) == []
    monkeypatch.setenv("HF_TOKEN", "made-up")
    assert findings(tmp_path, target="local") == []
    assert findings(tmp_path, **DROPLET), "This computer's token does not reach a droplet."


@pytest.mark.parametrize(
    ("files", "says"),
    [
        (llm("Qwen/Qwen3-32B", max_model_len=512), "61.0 GiB for weights"),
        (llm(LLAMA), "14.0 GiB of KV cache for 131,072 tokens"),
        (llm("Qwen/Qwen3-8B", gpu_memory_utilization=0.5, max_model_len=512), "Raise `gpu_mem"),
        (llm(SMALL, "a") | llm(SMALL, "b"), "need 36.0 GiB of one RTX 4000 Ada"),
        (llm(SMALL, group="kind: KIND_MODEL count: 2"), "need 36.0 GiB"),
        (llm(SMALL, max_model_len=50_000), "reads 40960 tokens"),
        (llm(SMALL, tensor_parallel_size=2), "the machine has 1"),
        (python_model(config="instance_group { kind: KIND_GPU gpus: 1 }"), "There is no GPU 1"),
        (llm("./w") | {"m/1/w/config.json": "{}"}, "does not look for `./w`"),
        (llm(SMALL, enable_lora=True), "LoRA needs 1/multi_lora.json"),
    ],
)
def test_what_cannot_fit_the_gpu_is_an_error(tmp_path, files, says):
    assert says in only(findings(tmp_path, files, **DROPLET, **TOKEN))


def test_the_suggested_context_fits(tmp_path):
    error = only(findings(tmp_path, llm(LLAMA), **DROPLET, **TOKEN))
    files = llm(LLAMA, max_model_len=int(re.search(r'"max_model_len": (\d+)', error)[1]))
    for severity in ("error", "warning"):
        assert findings(tmp_path, files, severity, **DROPLET, **TOKEN) == []


@pytest.mark.parametrize(
    ("files", "stack"),
    [
        (llm("Qwen/Qwen2.5-72B-Instruct", tensor_parallel_size=4), H100S),
        (llm("Qwen/Qwen3-14B", quantization="bitsandbytes", max_model_len=4096), DROPLET),
        (
            llm(SMALL, "a", "kind: KIND_GPU gpus: 0") | llm(SMALL, "b", "kind: KIND_GPU gpus: 1"),
            H100S,
        ),
        (llm("Qwen/Qwen3-32B"), {"target": "ssh", "host": "example"}),
    ],
)
def test_what_fits_or_cannot_be_judged_passes(tmp_path, files, stack):
    assert findings(tmp_path, files, **stack) == findings(tmp_path, None, "warning", **stack) == []


def test_tensor_parallelism_needs_kind_model_and_heads_that_divide(tmp_path):
    files = llm(SMALL, group="kind: KIND_GPU gpus: 0", tensor_parallel_size=2)
    assert "KIND_MODEL" in only(findings(tmp_path, files, **H100S))
    assert "split 3 ways" in only(findings(tmp_path, llm(SMALL, tensor_parallel_size=3), **H100S))


def test_a_size_that_is_guessed_is_only_a_warning_and_an_unknown_one_is_a_note(tmp_path):
    assert "by its name" in only(findings(tmp_path, llm("acme/chat-70B"), "warning", **DROPLET))
    assert findings(tmp_path, **DROPLET) == []
    assert "cannot tell offline" in only(findings(tmp_path, llm("acme/chat"), "note", **DROPLET))


def test_the_local_hugging_face_cache_tells_the_size_of_any_model(tmp_path, hub):
    config = {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096}
    config |= {"max_position_embeddings": 16384, "torch_dtype": "float16"}
    snapshot = "models--acme--chat/snapshots/abc"
    write(
        hub, {"models--acme--chat/refs/main": "abc", f"{snapshot}/config.json": json.dumps(config)}
    )
    sparse(hub / snapshot / "model.safetensors", 13)
    error = only(findings(tmp_path, llm("acme/chat"), **DROPLET))
    assert "13.0 GiB for weights and 8.0 GiB of KV cache" in error
    write(hub, {f"{snapshot}/config.json": json.dumps(config | {"sliding_window": 512})})
    assert findings(tmp_path, **DROPLET) == []


def test_the_weights_of_neighbours_count_for_each_instance_on_the_gpu(tmp_path):
    def errors(group):
        config = {"m/config.pbtxt": f'platform: "tensorrt_plan" instance_group {{ {group} }}'}
        return findings(tmp_path, config, **DROPLET)

    sparse(tmp_path / "m/1/model.plan", 8)
    assert errors("count: 2") == []
    assert "need 24.0 GiB" in only(errors("count: 3"))


def test_a_python_neighbour_of_an_llm_is_a_warning_unless_it_is_on_the_cpu(tmp_path):
    sparse(tmp_path / "p/1/model.safetensors", 3)
    warning = only(findings(tmp_path, llm(SMALL) | python_model("p"), "warning", **DROPLET))
    assert "may need 23.8 GiB" in warning and "`p` 4.2 GiB" in warning
    on_cpu = python_model("p", "instance_group { kind: KIND_CPU }")
    assert findings(tmp_path, on_cpu, "warning", **DROPLET) == []


def test_a_t4_has_no_bfloat16(tmp_path):
    assert "no bfloat16" in only(findings(tmp_path, llm(SMALL, dtype="bfloat16"), **T4))
    assert findings(tmp_path, **DROPLET) == []
    assert "saved in bfloat16" in only(findings(tmp_path, llm(SMALL), "warning", **T4))
    assert "saved in bfloat16" in only(findings(tmp_path, **T4 | {"image": f"{OWN_IMAGE}:25.04"}))
    assert findings(tmp_path, llm(SMALL, dtype="half"), "warning", **T4) == []
    tensors = python_model(config=X_TO_Y.replace("FP32", "BF16", 1))
    assert "`x` is bfloat16" in only(findings(tmp_path, tensors, "warning", **T4))


def test_a_plan_is_tied_to_one_gpu(tmp_path):
    assert "T4 (compute capability 7.5)" in only(findings(tmp_path, PLAN, "warning", **T4))
    assert "needs a GPU" in only(findings(tmp_path, target="ssh", host="example", gpu="false"))
    (tmp_path / "m/1/model.plan").rename(tmp_path / "m/1/t4.plan")
    config = PLAN["m/config.pbtxt"] + 'cc_model_filenames { key: "7.5" value: "t4.plan" }'
    assert findings(tmp_path, {"m/config.pbtxt": config}, "warning", **T4) == []
    assert "none for the RTX 4000 Ada" in only(findings(tmp_path, **DROPLET))


def test_a_space_in_a_name_is_an_error_only_where_a_portable_backend_serves_it(tmp_path):
    files = {
        "my model/config.pbtxt": f'backend: "pytorch" {X_TO_Y}',
        "my model/1/model.pt": CHECKOUT / "model_repository/linear_regression_model/1/model.pt",
    }
    assert "to a shell" in only(findings(tmp_path, files, target="local"))
    assert findings(tmp_path, **DROPLET) == findings(tmp_path) == []


def test_implicit_state_needs_nvidias_own_backend(tmp_path):
    config = 'backend: "onnxruntime" sequence_batching { state { input_name: "s" } }'
    files = {"m/config.pbtxt": config, "m/1/model.onnx": b"\0\0\0\0ORTM"}
    assert "not support implicit state" in only(findings(tmp_path, files, target="local"))
    assert findings(tmp_path, **DROPLET) == []


def test_gpu_instances_need_a_gpu_unless_the_target_moves_them(tmp_path):
    write(tmp_path, python_model(config="instance_group { kind: KIND_GPU }"))
    assert "no GPU" in only(findings(tmp_path, target="sagemaker", instanceType="ml.m5.large"))
    assert findings(tmp_path, target="local") == []
