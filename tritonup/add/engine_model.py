"""The folder of a model that the shared engine serves."""

from typing import Any

from tritonup.add.config import Tensor, write_config
from tritonup.add.draft import AddError, json_file, lines_file
from tritonup.add.pretrained import Pretrained
from tritonup.add.samples import sample_request
from tritonup.add.task import OWN_CODE, is_timm, label_count
from tritonup.backends.served.engine.settings import BACKEND, TASKS
from tritonup.backends.served.engine.stages import Stages
from tritonup.repository.config import CONFIG
from tritonup.repository.sample import SAMPLE

LABELS = "labels.txt"
_BATCH_SIZES = {"image-classification": 64, "speech-to-text": 16}
_TEXTS_IN_A_BATCH = 256
_WIDTHS = ("hidden_size", "dim", "d_model", "n_embd")
_COMMENT = (
    "tritonup's engine serves this model. Its task and its weights are named in 1/model.json.\n"
    "Without an `instance_group`, it gets as many instances as suit the device."
)


def engine_files(
    model: Pretrained, settings: dict[str, Any], config: dict[str, Any], stages: Stages
) -> dict[str, bytes]:
    """`settings` go into model.json, and `config` is the model's config.json."""
    if config.get("quantization_config"):
        raise AddError(
            f"{model.label} is quantized, which the engine does not read. Add the original model. "
            + OWN_CODE
        )
    name = settings["task"]
    task, labels = TASKS[name], _labels(config)
    labelled = "probs" in task.outputs and bool(labels)
    outputs = [
        Tensor(
            output,
            kind,
            [_length(output, config, stages)],
            label_filename=LABELS if labelled and output == "probs" else "",
        )
        for output, kind in task.outputs.items()
    ]
    inputs = [Tensor(input, kind, [1]) for input, kind in task.inputs.items()]
    batch = _BATCH_SIZES.get(name, _TEXTS_IN_A_BATCH)
    packages = [*task.requirements, *["timm"] * is_timm(config), *_tokenizer_packages(model)]
    return {
        CONFIG: write_config(BACKEND, inputs, outputs, max_batch_size=batch, comment=_COMMENT),
        "1/model.json": json_file(settings),
        "requirements.txt": lines_file(sorted(packages)),
        SAMPLE: sample_request(list(task.inputs)),
        **({LABELS: lines_file(labels)} if labelled else {}),
    }


def engine_notes(task: str, config: dict[str, Any]) -> list[str]:
    if task == "text-classification" and "entailment" in map(str.lower, _labels(config)):
        return [
            "It was trained to judge pairs of texts. It is served as a plain classifier of one "
            "text into its own labels, and not as a zero-shot classifier into labels of yours."
        ]
    return []


def _tokenizer_packages(model: Pretrained) -> list[str]:
    """Without a tokenizer.json, transformers needs these to read SentencePiece's own file."""
    names = [name.rpartition("/")[2] for name in model.sizes if not name.startswith("onnx/")]
    needed = "tokenizer.json" not in names and any(name.endswith(".model") for name in names)
    return ["protobuf", "sentencepiece"] if needed else []


def _length(output: str, config: dict[str, Any], stages: Stages) -> int:
    if output == "embedding":
        hidden = next(filter(None, map(config.get, _WIDTHS)), None)
        return stages.width(int(hidden)) if hidden else -1
    return label_count(config) if output == "probs" else 1


def _labels(config: dict[str, Any]) -> list[str]:
    """In the order of the probabilities. None where only timm knows them, as for ImageNet."""
    named = config.get("id2label") or {}
    names = [named[key] for key in sorted(named, key=int)] or config.get("label_names") or []
    if not names and not is_timm(config):
        names = [f"LABEL_{index}" for index in range(min(label_count(config), 100_000))]
    return [" ".join(str(name).splitlines()) for name in names]
