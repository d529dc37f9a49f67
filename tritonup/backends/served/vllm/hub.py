"""Asks Hugging Face for a model early, to say plainly why it cannot be had."""

from pathlib import Path

from huggingface_hub import get_token, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError

from .settings import Settings

_SET_TOKEN = "pulumi config set --secret --path env.HF_TOKEN"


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
    if status in (401, 404):
        return (
            f"{name} is neither a folder nor a model that Hugging Face will show. Check the name "
            f"in model.json. A private or gated model needs a valid HF_TOKEN: `{_SET_TOKEN}`."
        )
    return f"{name} could not be fetched from Hugging Face: {error}"
