"""A vLLM model on its target: the token, the number format, the GPUs and the context."""

import os
import re
from pathlib import Path

from tritonup.backends.served.vllm.gguf_files import on_hub
from tritonup.check.architecture import Architecture, architecture_of, cached_snapshot
from tritonup.check.gguf import check_gguf_fit, portable_way
from tritonup.check.profile import ServerProfile
from tritonup.check.vllm import Engine

_GATED = re.compile(
    r"meta-llama/.+|google/(code|pali|med|recurrent|shield)?gemma-?([123][-n.].*|[27]b.*)",
    re.IGNORECASE,
)
_NAMES = ("model", "tokenizer", "hf_config_path")
_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")
# From its vLLM 0.9 on, `auto` falls back to float16 where the GPU has no bfloat16.
_FALLS_BACK_SINCE = "25.06"


def is_gated(name: str) -> bool:
    """Whether Hugging Face is known to hand this model only to a token's owner."""
    return _GATED.fullmatch(name) is not None


def has_token(target: ServerProfile) -> bool:
    env = target.settings.plain_env()
    if any(env.get(name) for name in (*_TOKENS, "HF_HUB_OFFLINE")):
        return True
    if not target.is_local:
        return False
    from huggingface_hub import constants  # Slow to import, and seldom needed.

    # The local Triton shares this computer's login.
    stored = Path(os.environ.get("HF_TOKEN_PATH") or constants.HF_TOKEN_PATH)
    return bool(os.environ.get("HF_TOKEN")) or stored.is_file()


def missing_token(name: str) -> tuple[str, str]:
    """The cause and the fix."""
    return (
        f"{name} is gated, and HF_TOKEN is not set.",
        f"Accept its licence at https://huggingface.co/{name}, then run "
        "`pulumi config set --secret --path env.HF_TOKEN`.",
    )


def check_engine_fit(engine: Engine, target: ServerProfile) -> None:
    check_token(engine, target)
    if engine.is_gguf:
        check_gguf_fit(engine, target)
    shape = architecture_of(engine)
    _check_context(engine, shape, target)
    if "vllm" in target.portable:
        _check_portable(engine)
    if not target.runs_vllm:
        return
    for key in _NAMES:
        if (name := engine.values.get(key)) and engine.carried(name):
            engine.add(
                "warning" if re.fullmatch(r"\w[^/]*/[^/]+(?<!\.gguf)", name) else "error",
                key,
                f"NVIDIA's vLLM backend does not look for `{name}` in the version folder.",
                "Put it on Hugging Face, in a private repository if need be."
                + portable_way(target),
            )
    if str(engine.values.get("enable_lora")).lower() == "true":
        adapters = engine.path.replace("model.json", "multi_lora.json")
        if adapters not in engine.report.source.listing.files:
            engine.add(
                "error", "enable_lora", f"LoRA needs {adapters}.", "List the adapters in it."
            )
    _check_parallelism(engine, shape, target)
    if target.gpus and not target.gpus.has_bfloat16:
        _check_bfloat16(engine, shape, target.gpus.card, target.release)


def _check_portable(engine: Engine) -> None:
    for key in engine.savings:
        cause = f"This stack serves it with the portable engine, which ignores `{key}`."
        engine.add("warning", key, cause, "It takes effect in NVIDIA's vLLM image, on a GPU.")


def check_token(engine: Engine, profile: ServerProfile) -> None:
    """A GGUF file that anyone may have often comes with the tokenizer of a gated model."""
    for key in _NAMES:
        given = engine.values.get(key, "")
        name = remote.repository if (remote := on_hub(given)) else given
        gated = is_gated(name) and not engine.carried(given) and not engine.values.get("hf_token")
        if gated and not has_token(profile):
            cached = engine.headers if remote else cached_snapshot(engine, key)
            engine.add(
                "warning" if profile.is_local and cached else "error", key, *missing_token(name)
            )
            return


def _check_context(engine: Engine, shape: Architecture, profile: ServerProfile) -> None:
    asked = engine.values.get("max_model_len")
    stretched = {"hf_overrides", "rope_scaling"} & set(engine.values) or (
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN" in profile.settings.env
    )
    if isinstance(asked, int) and 0 < shape.context < asked and not stretched:
        cause = f"`max_model_len` is {asked}, and `{engine.model}` reads {shape.context} tokens."
        engine.add("error", "max_model_len", cause, "Lower it.")


def _check_parallelism(engine: Engine, shape: Architecture, profile: ServerProfile) -> None:
    key = "tensor_parallel_size"
    if shape.heads % engine.values.get(key, 1):
        cause = (
            f"The model's {shape.heads} attention heads cannot be split {engine.values[key]} ways."
        )
        engine.add("error", key, cause, "Use a number that divides them.")
    if engine.gpus == 1:
        return
    if profile.gpus and engine.gpus > profile.gpus.count:
        cause = f"It spreads over {engine.gpus} GPUs, and the machine has {profile.gpus.count}."
        engine.add("error", key, cause, "Lower it, or use a machine with more GPUs.")
    groups = engine.report.config.instance_group
    if not groups or any(group.kind in (group.KIND_GPU, group.KIND_AUTO) for group in groups):
        cause = f"{engine.path} spreads over {engine.gpus} GPUs, and a KIND_GPU instance gets one."
        fix = "Write `instance_group [ { kind: KIND_MODEL } ]`."
        engine.report.error(("instance_group",), cause, fix)


def _check_bfloat16(engine: Engine, shape: Architecture, card: str, release: str) -> None:
    dtype, fix = engine.values.get("dtype", "auto"), 'Set `"dtype": "half"`.'
    if dtype == "bfloat16":
        engine.add("error", "dtype", f"The {card} has no bfloat16.", fix)
    elif dtype == "auto" and shape.dtype == "bfloat16":
        cause = f"`{engine.model}` is saved in bfloat16, which the {card} lacks."
        if "" < release < _FALLS_BACK_SINCE:
            engine.add("error", "dtype", cause, fix)
        else:
            engine.add("warning", "dtype", f"{cause} Only a recent vLLM falls back by itself.", fix)
    elif dtype == "auto" and not shape.dtype:
        cause = f"The {card} has no bfloat16, and tritonup cannot tell if `{engine.model}` uses it."
        engine.add("note", "dtype", cause, fix)
