"""Tell from a model's files what it does, or why tritonup cannot serve it."""

import re
from dataclasses import dataclass
from typing import Any

from tritonup.add.draft import AddError
from tritonup.add.pretrained import Pretrained
from tritonup.errors import suggest

SUMMARIES = {
    "chat": "a chat model",
    "completion": "a language model that continues a text",
    "embedding": "an embedding model",
    "reranking": "a reranker",
    "text-classification": "a text classifier",
    "image-classification": "an image classifier",
    "speech-to-text": "a speech-to-text model",
}
GENERATING = ("chat", "completion")
OWN_CODE = "To serve it with your own code, start from `tritonup add --python NAME`."
# The Hub's names for the same tasks, and other servers'.
_ALIASES = {
    **dict.fromkeys(("feature-extraction", "sentence-similarity", "embed"), "embedding"),
    **dict.fromkeys(("text-ranking", "rerank", "reranker"), "reranking"),
    "embeddings": "embedding",
    "text-generation": "completion",
    "automatic-speech-recognition": "speech-to-text",
}
_OTHER_HEADS = {
    "TokenClassification": "labels each token of a text",
    "QuestionAnswering": "finds answers in a passage",
    "MultipleChoice": "chooses among answers",
    "ObjectDetection": "finds objects in images",
    "Segmentation": "segments images",
    "DepthEstimation": "estimates depth",
    "AudioClassification": "classifies audio",
    "VideoClassification": "classifies video",
}
_AS_CHAT = "it reads its texts through a chat template, which the engine does not apply"
_VOCABULARIES = re.compile(r"(.*/)?(tokenizer(_config)?\.json|vocab\.(txt|json)|[^/]*\.model)")


@dataclass(frozen=True)
class Reading:
    tasks: tuple[str, ...]
    """Those that the files allow, with the likeliest first."""
    evidence: str
    doubt: str = ""
    """Why the user has to name the task, and how."""


def task_named(word: str) -> str:
    """Raises `ValueError`."""
    plain = re.sub(r"[\s_]+", "-", word.strip().lower())[:80]
    if (task := _ALIASES.get(plain, plain)) not in SUMMARIES:
        raise ValueError(f"choose from {', '.join(SUMMARIES)}.{suggest(plain, SUMMARIES)}")
    return task


def refuse_other_vectors(model: Pretrained) -> None:
    known = _kind(model) in (None, "SentenceTransformer", "CrossEncoder")
    late = "HF_ColBERT" in str(model.settings("config.json").get("architectures"))
    if not known or late or "SpladePooling" in _stages(model):
        raise _unsupported(model, "it gives sparse vectors, or several vectors for one text")


def decide_task(model: Pretrained, config: dict[str, Any], asked: str | None) -> str:
    """`config` is its config.json."""
    reading = _read(model, config)
    task = asked or reading.tasks[0]
    if task in {"embedding", "reranking"} & {*reading.tasks} and _reads_as_chat(model):
        raise AddError(
            f"{model.label} cannot be served as {SUMMARIES[task]}, because {_AS_CHAT}. {OWN_CODE}"
        )
    return choose(model.label, reading, asked)


def choose(label: str, reading: Reading, asked: str | None) -> str:
    if asked and asked not in reading.tasks:
        allowed = " or ".join(f"--task {task}" for task in reading.tasks)
        raise AddError(
            f"{label} cannot be served as {SUMMARIES[asked]}, because {reading.evidence}. "
            f"Its files allow only {allowed}."
        )
    if reading.doubt and not asked:
        raise AddError(f"The files of {label} do not settle its task. {reading.doubt}")
    return asked or reading.tasks[0]


def generator(*, has_template: bool) -> Reading:
    if has_template:
        return Reading(GENERATING, "it generates text")
    return Reading(("completion",), "it generates text and has no chat template")


def label_count(config: dict[str, Any]) -> int:
    """Transformers saves no labels for a model that has its default of two."""
    named = len(config.get("id2label") or ())
    return int(named or config.get("num_labels") or config.get("num_classes", 2))


def is_timm(config: dict[str, Any]) -> bool:
    return "pretrained_cfg" in config or config.get("model_type") == "timm_wrapper"


def _read(model: Pretrained, config: dict[str, Any]) -> Reading:
    architecture = str((config.get("architectures") or [""])[0])[:100]
    its = f"its architecture is {architecture or 'not named'}"
    kind = _kind(model)
    if "Pooling" in _stages(model) and kind != "CrossEncoder":
        return Reading(("embedding",), "its modules.json pools a text into a vector")
    if is_timm(config):
        if not label_count(config):
            raise _unsupported(model, "it has no classifier, and gives only an image's features")
        return Reading(("image-classification",), "it is an image classifier of timm")
    if architecture.endswith(("ForImageClassification", "ForImageClassificationWithTeacher")):
        return Reading(("image-classification",), its)
    if architecture == "WhisperForConditionalGeneration" or architecture.endswith("ForCTC"):
        return Reading(("speech-to-text",), its)
    for ending, purpose in _OTHER_HEADS.items():
        if architecture.endswith(ending):
            raise _unsupported(model, f"it {purpose} ({architecture})")
    if architecture.endswith("ForSequenceClassification") and not _takes_media(model):
        if (labels := label_count(config)) == 1:
            return Reading(("reranking", "text-classification"), f"{its}, with one label")
        return Reading(("text-classification",), f"{its}, with {labels} labels")
    if config.get("is_encoder_decoder") or architecture.endswith("EncoderDecoderModel"):
        raise _unsupported(model, f"it is an encoder-decoder model ({architecture})")
    if architecture.endswith(("ForCausalLM", "LMHeadModel")):
        return _read_causal(model, says_it_ranks=kind == "CrossEncoder")
    if architecture.endswith("ForConditionalGeneration") and "text_config" in config:
        tasks = generator(has_template=_has_template(model)).tasks
        doubt = f"It also takes images or audio. To serve it for text, add --task {tasks[0]}."
        return Reading(tasks, its, doubt)
    if _takes_media(model) or "vision_config" in config:
        raise _unsupported(model, f"it neither classifies images nor transcribes speech ({its})")
    if re.search(r"(^|Model|ForMaskedLM|ForPreTraining)$", architecture):
        doubt = (
            f"It is a bare text encoder ({its}), with no classifier and no word on pooling, so it "
            "may be only a base for fine-tuning. To get the mean of its token vectors all the "
            "same, add --task embedding."
        )
        return Reading(("embedding",), f"it is a bare text encoder ({its})", doubt)
    raise _unsupported(model, its)


def _read_causal(model: Pretrained, *, says_it_ranks: bool) -> Reading:
    """Some rerankers and embedding models have a language model's files."""
    plain, title = generator(has_template=_has_template(model)), model.title.lower()
    as_text = f"If it does generate text, add --task {plain.tasks[0]}."
    if says_it_ranks or model.advertised == "text-ranking" or "rerank" in title:
        doubt = (
            "It seems to be a reranker that answers in a language model's tokens, which tritonup "
            f"does not serve. Choose a cross-encoder instead. {as_text}"
        )
        return Reading(plain.tasks, "it has a language model's head, and no classifier", doubt)
    if _ALIASES.get(model.advertised) == "embedding" or "embed" in title:
        called = "It has a language model's files, and is called an embedding model."
        if _reads_as_chat(model):
            return Reading(plain.tasks, _AS_CHAT, f"{called} But {_AS_CHAT}. {OWN_CODE} {as_text}")
        doubt = f"{called} To get the vector of a text's last token, add --task embedding."
        return Reading((*plain.tasks, "embedding"), plain.evidence, f"{doubt} {as_text}")
    return plain


def _kind(model: Pretrained) -> object:
    return model.settings("config_sentence_transformers.json").get("model_type")


def _stages(model: Pretrained) -> list[str]:
    return [stage["type"].rpartition(".")[2] for stage in model.read("modules.json") or ()]


def _has_template(model: Pretrained) -> bool:
    separate = {"chat_template.jinja", "chat_template.json"} & model.sizes.keys()
    return bool(separate or model.settings("tokenizer_config.json").get("chat_template"))


def _reads_as_chat(model: Pretrained) -> bool:
    """As the engine judges it when it loads the model."""
    return _has_template(model) and not _stages(model)


def _takes_media(model: Pretrained) -> bool:
    return "preprocessor_config.json" in model.sizes


def has_tokenizer(model: Pretrained) -> bool:
    return any(map(_VOCABULARIES.fullmatch, model.sizes))


def _unsupported(model: Pretrained, reason: str) -> AddError:
    return AddError(
        f"tritonup has no task for {model.label}, because {reason}. The tasks are "
        f"{', '.join(SUMMARIES)}. {OWN_CODE}"
    )
