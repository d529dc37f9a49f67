"""What a model's sentence-transformers files say. It needs no installed package."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

Read = Callable[[str], Any]
"""Gives the content of a model's JSON file, or None if it has no such file."""

# These number their positions from the padding token's id.
OFFSET_POSITIONS = (
    *("roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "luke", "data2vec-text"),
    *("roberta-prelayernorm", "xlm-roberta-xl", "xmod", "ibert"),
)
# In the order in which their results are joined.
_POOLING = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS = ("Identity", "Tanh", "Sigmoid", "ReLU", "GELU", "SiLU")
_FAMILIES = ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
# Each changes the answers in a way that the engine does not follow.
_UNSUPPORTED_OPTIONS = (
    *("model_args", "model_kwargs", "tokenizer_args", "processor_kwargs"),
    *("config_args", "config_kwargs", "processing_kwargs", "query_expansion"),
)
_OWN_CODE = "Serve it from a Python model instead: `tritonup add --python NAME`."


@dataclass(frozen=True)
class Step:
    """What happens to a vector after pooling."""

    kind: str
    """Dense, LayerNorm or Normalize."""
    folder: str = ""
    width: int | None = None
    activation: str = "Identity"
    """A class of `torch.nn`."""
    residual: bool = False


@dataclass(frozen=True)
class Stages:
    listed: bool
    """Whether the model has a `modules.json`. Without one, the library's defaults hold."""
    folder: str
    """Where in the model its transformer is."""
    pooling: tuple[str, ...]
    pools_prompt: bool
    steps: tuple[Step, ...]
    prompts: dict[str, str]
    default_prompt: str
    max_length: int | None
    lower_case: bool
    dimensions: int | None
    """How many of a vector's first numbers are kept."""
    score_activation: str
    """A reranker's, as a class of `torch.nn`."""

    def width(self, hidden_size: int) -> int:
        """The length of an embedding."""
        widths = [hidden_size * len(self.pooling), *(s.width for s in self.steps if s.width)]
        return min(widths[-1], self.dimensions or widths[-1])


def read_stages(read: Read) -> Stages:
    """Raises `ValueError` for a model that the engine would not serve as its makers meant."""
    try:
        return _read(read)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        cause = (
            f"Its sentence-transformers files are not in a form that tritonup knows ({error!r})."
        )
        raise ValueError(f"{cause} {_OWN_CODE}") from None


def _read(read: Read) -> Stages:
    modules = [(_kind(each["type"]), _folder(each["path"])) for each in read("modules.json") or []]
    kind, folder = modules[0] if modules else ("Transformer", "")
    if kind != "Transformer":
        raise unsupported(f"its first stage is {kind}")
    # sentence-transformers reads its other files only when the model lists its stages.
    shared = (read("config_sentence_transformers.json") or {}) if modules else {}
    options = _transformer_options(read, folder) if modules else {}
    config = read(posixpath.join(folder, "config.json")) or {}
    causal = (config.get("architectures") or [""])[0].endswith("ForCausalLM")
    prompts = {"query": "", "document": ""}
    prompts |= {name: text or "" for name, text in (shared.get("prompts") or {}).items()}
    default = shared.get("default_prompt_name")
    stages = Stages(
        listed=bool(modules),
        folder=folder,
        pooling=("lasttoken",) if causal and config.get("is_causal", True) else ("mean",),
        pools_prompt=True,
        steps=(),
        prompts=prompts,
        default_prompt=prompts[default] if default else "",
        max_length=options.get("max_seq_length"),
        lower_case=bool(options.get("do_lower_case")),
        dimensions=shared.get("truncate_dim"),
        score_activation=_score_activation(shared, config),
    )
    for place, (kind, folder) in enumerate(modules[1:]):
        if kind == "Pooling" and place == 0:
            stages = _with_pooling(stages, read(posixpath.join(folder, "config.json")))
        elif kind in ("Dense", "LayerNorm", "Normalize") and place > 0:
            stages = replace(stages, steps=(*stages.steps, _step(kind, folder, read)))
        elif kind != "Dropout" or place == 0:
            raise unsupported(f"its stage number {place + 2} is {kind}")
    return stages


def _kind(class_path: str) -> str:
    """The library has moved its classes between modules, so only the last name counts."""
    own = class_path.startswith("sentence_transformers.")
    return class_path.rpartition(".")[2] if own else f"its own class {class_path}"


def _folder(path: str) -> str:
    if posixpath.isabs(path) or ".." in path.split("/"):
        raise ValueError(f"Its modules.json names {path[:80]}, which is outside the model.")
    return path


def _transformer_options(read: Read, folder: str) -> dict[str, Any]:
    files = (read(posixpath.join(folder, f"sentence_{name}_config.json")) for name in _FAMILIES)
    options: dict[str, Any] = next(filter(None, files), {})
    for key in _UNSUPPORTED_OPTIONS:
        if set(options.get(key) or ()) - {"trust_remote_code"}:
            raise unsupported(f"it sets `{key}`")
    if "message" in (options.get("modality_config") or {}):
        raise unsupported("it reads its texts through a chat template")
    task = options.get("transformer_task", "feature-extraction")
    if task not in ("feature-extraction", "sequence-classification"):
        raise unsupported(f"its transformer's task is {task}")
    return options


def _with_pooling(stages: Stages, config: dict[str, Any]) -> Stages:
    flagged = [mode for mode, old in _POOLING.items() if config.get(f"pooling_mode_{old}")]
    named = config.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    for mode in set(modes) - set(_POOLING):
        raise unsupported(f"its pooling is {mode}")
    return replace(stages, pooling=modes, pools_prompt=config.get("include_prompt", True))


def _step(kind: str, folder: str, read: Read) -> Step:
    if kind != "Dense":
        return Step(kind, folder)
    config = read(posixpath.join(folder, "config.json"))
    for key in ("module_input_name", "module_output_name"):
        if config.get(key) not in (None, "sentence_embedding"):
            raise unsupported(f"its Dense stage works on {config[key]}")
    activation = _activation(config.get("activation_function") or "torch.nn.Tanh")
    return Step(kind, folder, config["out_features"], activation, bool(config.get("use_residual")))


def _score_activation(shared: dict[str, Any], config: dict[str, Any]) -> str:
    return _activation(
        shared.get("activation_fn")
        or (config.get("sentence_transformers") or {}).get("activation_fn")
        or config.get("sbert_ce_default_activation_function")
        or "torch.nn.Sigmoid"
    )


def _activation(class_path: str) -> str:
    name = class_path.rpartition(".")[2]
    if not class_path.startswith("torch.") or name not in _ACTIVATIONS:
        raise unsupported(f"its activation is {class_path}")
    return name


def unsupported(reason: str) -> ValueError:
    return ValueError(f"The engine cannot serve this model, because {reason}. {_OWN_CODE}")
