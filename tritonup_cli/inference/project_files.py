"""What `infer` takes from the model's folder in the project: its sample and its labels."""

from pathlib import Path

import numpy as np

from tritonup.app.source import AppSpec, sample_folder
from tritonup.client import Signature
from tritonup.client.base import Tensors
from tritonup.client.values import to_tensors
from tritonup.errors import InferenceError, TritonupError
from tritonup.repository.config import CONFIG, read_config
from tritonup.repository.sample import SAMPLE, Sample, read_sample
from tritonup.repository.selection import at_home
from tritonup.repository.text import read_text
from tritonup.stack import Stack


def stored_sample(stack: Stack, model: str) -> Sample:
    folder = _folder(stack, model)
    if (settings := stack.settings()).app:
        folder = sample_folder(AppSpec.of(settings, stack.project.root).script, model)
    if not (sample := read_sample(folder)):
        raise InferenceError(f"There is no {folder / SAMPLE}. Give a VALUE instead.")
    return sample


def sample_value(signature: Signature, sample: Sample) -> str | Tensors:
    if signature.generates_text and set(sample.inputs) == {"text_input"}:
        parts = np.array(sample.inputs["text_input"], dtype=object).ravel()
        return "".join(
            p.decode(errors="replace") if isinstance(p, bytes) else str(p) for p in parts
        )
    return to_tensors(signature, sample.inputs)


def labels_of(stack: Stack | None, model: str, output: str) -> list[str]:
    """No route of a server lists them. They only decorate an answer, so a fault means none."""
    if stack is None:
        return []
    try:
        folder = _folder(stack, model)
        config = read_config(folder / CONFIG, exists=(folder / CONFIG).is_file()).message
        files = [one.label_filename for one in config.output if one.name == output]
        return read_text(folder / files[0]).splitlines() if any(files) else []
    except (TritonupError, OSError):
        return []


def _folder(stack: Stack, model: str) -> Path:
    return stack.project.root / at_home(stack.settings().model_repository) / model
