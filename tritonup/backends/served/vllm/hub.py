"""Asks Hugging Face for a model early, to say plainly why it cannot be had."""

from dataclasses import replace
from pathlib import Path

from huggingface_hub import get_token, hf_hub_download
from huggingface_hub.errors import EntryNotFoundError, GatedRepoError, RevisionNotFoundError

from . import gguf_files
from .settings import Settings

_SET_TOKEN = "pulumi config set --secret --path env.HF_TOKEN"


def find_gguf(settings: Settings) -> list[Path]:
    """The model's GGUF files, downloaded if need be. A model in any other format has none."""
    name = settings.model
    remote = gguf_files.on_hub(name)
    try:
        if (found := gguf_files.on_disk(name)) or not remote:
            if name.endswith(".gguf") and not (found or Path(name).is_dir()):
                raise gguf_files.NoSuchFile("There is no such file beside model.json.")
            return found
        return remote.download(settings.revision, settings.download_dir)
    except gguf_files.NoSuchFile as absent:
        raise ValueError(f"{name}: {absent} Correct `model` in model.json.") from None
    except Exception as error:
        if not remote:
            raise
        if isinstance(error, EntryNotFoundError) and hasattr(error, "response"):
            cause = f"{remote.repository} has no file {remote.file}. Correct it in model.json."
        else:
            cause = _explain(replace(settings, model=remote.repository), error)
        raise ValueError(cause) from None


def require_access(settings: Settings) -> None:
    name = settings.model
    if Path(name).exists():
        return
    try:
        hf_hub_download(
            name, "config.json", revision=settings.revision, cache_dir=settings.download_dir
        )
    except Exception as error:
        raise ValueError(_explain(settings, error)) from None


def _explain(settings: Settings, error: BaseException) -> str:
    name = settings.model
    # A refusal can come wrapped in "not in the local cache".
    refusal = error if hasattr(error, "response") else error.__cause__
    status = getattr(getattr(refusal, "response", None), "status_code", None)
    licence = f"Accept its licence at https://huggingface.co/{name}"
    if isinstance(refusal, GatedRepoError) or status == 403:
        what = "is gated" if isinstance(refusal, GatedRepoError) else "is gated or blocked"
        if get_token():
            return f"{name} {what}, and HF_TOKEN has no access. {licence} as the token's owner."
        return f"{name} {what}, and HF_TOKEN is not set. {licence}, then run `{_SET_TOKEN}`."
    if isinstance(refusal, RevisionNotFoundError):
        return f"{name} has no revision {settings.revision!r}. Correct it in model.json."
    if isinstance(refusal, EntryNotFoundError):
        return (
            f"{name} has no config.json. If it holds GGUF files, name one in model.json, "
            f"as in `{name}:Q4_K_M`."
        )
    if status in (401, 404):
        return (
            f"{name} is neither a folder nor a model that Hugging Face will show. Check the name "
            f"in model.json. A private or gated model needs a valid HF_TOKEN: `{_SET_TOKEN}`."
        )
    return f"{name} could not be fetched from Hugging Face: {error}"
