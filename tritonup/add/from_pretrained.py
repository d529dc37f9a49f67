"""Draft the folder of a Hugging Face model, for the task that its files show."""

from tritonup.add.draft import AddError, Draft
from tritonup.add.engine_model import engine_files, engine_notes
from tritonup.add.language_model import language_files
from tritonup.add.pretrained import Pretrained
from tritonup.add.remote_code import remote_code_settings
from tritonup.add.task import (
    GENERATING,
    SUMMARIES,
    decide_task,
    has_tokenizer,
    refuse_other_vectors,
)
from tritonup.add.weights import explain_no_model, find_weights
from tritonup.backends.served.engine.download import wanted_files
from tritonup.backends.served.engine.stages import Stages, read_stages
from tritonup.sizing.record import size_files


def draft_pretrained(model: Pretrained, name: str, asked: str | None, *, trusted: bool) -> Draft:
    """`asked` is a task, and `trusted` allows the model's own code."""
    try:
        return _draft(model, name, asked, trusted)
    except OSError as error:
        raise AddError(f"Cannot read {error.filename}: {error.strerror}.") from None
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        # Any value in a model's JSON files can be of any type.
        raise AddError(
            f"The JSON files of {model.label} are not as transformers writes them "
            f"({str(error)[:200]}). Use a sound copy of the model."
        ) from None


def _draft(model: Pretrained, name: str, asked: str | None, trusted: bool) -> Draft:
    refuse_other_vectors(model)
    stages = _stages(model)
    if not (config := model.settings("config.json", stages.folder)):
        raise explain_no_model(model, "config.json")
    weights = find_weights(model, stages.folder, config)
    task = decide_task(model, config, asked)
    if task != "image-classification" and not has_tokenizer(model):
        raise AddError(
            f"{model.label} has no tokenizer. Save the tokenizer into the model's folder with its "
            "`save_pretrained`, and add that folder."
        )
    if isinstance(config.get("quantization"), dict):
        raise AddError(f"{model.label} is quantized for Apple's MLX. Add the original model.")
    generates = task in GENERATING
    code = remote_code_settings(model, stages.folder, trusted=trusted, generates=generates)
    place, notes = model.reference(), model.notes()
    if generates:
        pinned = {"tokenizer_revision": place["revision"]} if "revision" in place else {}
        sized = size_files(
            place["model"], config, weight_bytes=weights.size, parameters=weights.parameters
        )
        files = language_files(place | pinned | code, sized)
        if "code_revision" in code:
            notes.append("Only NVIDIA's vLLM pins its code. The portable backend takes the newest.")
    else:
        size = {"parameters": weights.parameters} if weights.parameters else {}
        files = engine_files(model, {"task": task, **place, **size, **code}, config, stages)
        notes += engine_notes(task, config)
    needed = [file for file in wanted_files(model.sizes) if code or not file.endswith(".py")]
    carried = model.carried(needed)
    return Draft(name, SUMMARIES[task], {**files, **carried}, tuple(notes), task)


def _stages(model: Pretrained) -> Stages:
    try:
        return read_stages(model.read)
    except ValueError as refusal:
        raise AddError(f"{model.label}: {refusal}") from None
