"""A model that generates no text, under the `vllm` backend, where it would answer gibberish.

Only what is certain counts. Many generators with their own code have names such as `ChatGLMModel`.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tritonup.check.architecture import cached_snapshot
from tritonup.check.gguf_kind import other_kind
from tritonup.check.profile import ServerProfile
from tritonup.check.vllm import Engine
from tritonup.repository.findings import FaultyFile
from tritonup.repository.model import read_engine
from tritonup.repository.text import read_json

_GENERATOR = re.compile(r".*(CausalLM|LMHeadModel|ConditionalGeneration|Decoder)")
_OTHER_HEAD = re.compile(
    r".*For(MaskedLM|PreTraining|\w*Classification\w*|QuestionAnswering|MultipleChoice|CTC"
    r"|NextSentencePrediction|ObjectDetection|\w*Segmentation|DepthEstimation|(Process)?Reward\w+)"
    r"|(Llama|Mistral|Qwen[23]|Gemma[23]?(Text)?|GPT2|Phi3|M?T5Encoder)Model"
    r"|WhisperForConditionalGeneration"
)
_ENCODERS = re.compile(
    r"(al|camem|distil|modern|mobile|nomic_|squeeze)?bert|(xlm-)?roberta|deberta(-v2)?|electra"
    r"|mpnet|longformer|vit|deit|beit|swin(v2)?|resnet|convnext(v2)?|dinov2|clip|siglip2?"
    r"|wav2vec2|hubert|wavlm|whisper|timm_wrapper"
)
_POOLING_TASKS = ("embed", "embedding", "classify", "score", "reward")
_EMBEDDING_INPUT, _EMBEDS_SINCE = "embedding_request", "25.11"


def check_generates(engine: Engine, target: ServerProfile | None) -> None:
    """Judge the model by its files, or by the copy in this computer's cache."""
    if engine.is_gguf:
        kind = other_kind(engine.headers[0]) if engine.headers else ""
    elif folder := engine.report.path(engine.folder) if engine.folder else cached_snapshot(engine):
        stages = None
        with suppress(FaultyFile):
            stages = read_json(folder / "modules.json")
        kind = kind_of(read_engine(folder / "config.json"), stages)
    else:
        kind = ""
    refuse_kind(engine, kind, target)


def kind_of(config: Mapping[str, Any], stages: object = None) -> str:
    """What a model is, if it generates no text. `stages` is its modules.json."""
    listed = config.get("architectures")
    names = [str(name)[:80] for name in listed] if isinstance(listed, list) else []
    each = stages if isinstance(stages, list) else []
    if any(isinstance(one, dict) and str(one.get("type")).endswith(".Pooling") for one in each):
        return "an embedding model"
    if names and all(map(_OTHER_HEAD.fullmatch, names)):
        return f"a `{names[0]}`"
    if any(map(_GENERATOR.fullmatch, names)) or config.get("is_decoder"):
        return ""
    if _ENCODERS.fullmatch(family := str(config.get("model_type"))[:80]):
        return f"a `{family}` encoder"
    return "an image model" if "pretrained_cfg" in config else ""


def may_have_stages(config: Mapping[str, Any]) -> bool:
    """An embedding model that was trained from a generator keeps that one's config."""
    return bool(config.get("architectures")) and not kind_of(config)


def refuse_kind(engine: Engine, kind: str, target: ServerProfile | None) -> None:
    """`kind` is what `kind_of` said. Without a `target`, only what fails on all is an error."""
    values = engine.values
    overridden = values.keys() & {"hf_overrides", "hf_config_path"}
    if not kind or overridden or "generate" in (values.get("runner"), values.get("task")):
        return
    if _asks_for_vectors(engine):
        if not target or (target.runs_vllm and not "" < target.release < _EMBEDS_SINCE):
            return
        why = f"Only NVIDIA's vLLM image embeds, from {_EMBEDS_SINCE} on."
    else:
        why = "The `vllm` backend is for models that do."
    source = "OWNER/NAME" if engine.is_gguf else "FOLDER" if engine.folder else engine.model
    fix = f"Delete this model's folder, and run `tritonup add {source}`"
    if engine.is_gguf:
        fix += " with the original model's name on Hugging Face"
    elif engine.folder:
        fix = f"Move `{engine.model}` out of the repository. {fix} on it"
    lack = "does not continue a text" if engine.is_gguf else "generates no text from a prompt"
    cause = f"`{engine.model}` is {kind}, which {lack}. {why}"
    engine.add("error", "model", cause, f"{fix}.")


def _asks_for_vectors(engine: Engine) -> bool:
    """NVIDIA's backend has an input for embeddings, which a sample or a config then names."""
    source, values = engine.report.source, engine.values
    inputs = {
        *(source.sample.inputs if source.sample else ()),
        *(t.name for t in source.config.input),
    }
    chosen = (
        values.get(key) in (*_POOLING_TASKS, "pooling") for key in ("runner", "convert", "task")
    )
    return _EMBEDDING_INPUT in inputs | engine.report.fed or any(chosen)
