"""Finds a model's files, beside its `model.json` or on Hugging Face."""

from pathlib import Path

from .download import download
from .settings import TASKS, Settings

_SET_TOKEN = "pulumi config set --secret --path env.HF_TOKEN"


def locate(settings: Settings, version_folder: Path) -> Path:
    name = settings.model
    if (path := version_folder / name).exists():
        return path
    if not TASKS[settings.task].inputs:
        raise ValueError(f"There is no file {name} beside model.json. Correct `model` there.")
    try:
        return download(name, settings.revision)
    except Exception as error:
        # A refusal can come wrapped in "not in the local cache".
        refusal = error if hasattr(error, "response") else error.__cause__
        if getattr(getattr(refusal, "response", None), "status_code", None) not in (401, 403, 404):
            raise ValueError(f"{name} could not be fetched from Hugging Face: {error}") from None
        raise ValueError(
            f"{name} is not beside model.json, and Hugging Face refuses it. Check `model` and "
            f"`revision` in model.json. A gated or private model needs a token: `{_SET_TOKEN}`."
        ) from None
