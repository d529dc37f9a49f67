"""Read a Hugging Face model's name, as people type it or paste it from a browser."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

from tritonup.add.draft import AddError

_PART = r"\w[\w.-]{0,95}"
_QUANTIZATION = r"[A-Za-z0-9_+-]{1,40}"
_NAME = re.compile(
    rf"(?P<repository>(?:{_PART}/)?{_PART})(?:/(?P<file>[^@:?#]+\.gguf))?"
    rf"(?::(?P<before>{_QUANTIZATION}))?(?:@(?P<revision>[^\s:@]+))?(?::(?P<after>{_QUANTIZATION}))?",
    re.ASCII,
)
_SITE = re.compile(
    r"(?:https?://|git@)?(?:www\.)?(?:huggingface|hf)\.co[/:]|hf://(?:models/)?", re.I
)
_PAGE = re.compile(
    r"(?P<repository>(?:[^/]+/)?[^/]+)/(?P<view>tree|blob|resolve|raw|commit|commits|discussions)"
    r"(?:/(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.+))?"
)
_NOT_MODELS = ("datasets", "spaces", "collections", "papers", "docs", "blog")
_FORMS = "Give `OWNER/NAME` or `OWNER/NAME@REVISION` from Hugging Face, a folder or a file."


@dataclass(frozen=True)
class HubName:
    repository: str
    revision: str | None = None
    file: str = ""
    """A GGUF file."""
    quantization: str = ""


def parse_hub_name(source: str) -> HubName:
    text = source.strip().strip("\ufeff\u200b\"'`<>“”‘’")  # noqa: RUF001
    if len(text) > 2000:
        raise AddError(f"The source is longer than the limit of 2,000 characters. {_FORMS}")
    if site := _SITE.match(text):
        text = _from_address(re.split(r"[?#]", text[site.end() :])[0].strip("/"))
    elif "://" in text:
        # Not quoted, since an address can hold a password.
        raise AddError("That address is not on huggingface.co. Download the model, and add that.")
    found = _NAME.fullmatch(text.removesuffix("/"))
    if not found or ".." in text or (found["before"] and found["after"]):
        raise AddError(f"{source[:200]!r} is not a model's name, a folder or a file. {_FORMS}")
    quantization = found["before"] or found["after"] or ""
    repository = found["repository"].removesuffix(".git")
    return HubName(repository, found["revision"], found["file"] or "", quantization)


def _from_address(path: str) -> str:
    """The name that a page of the site stands for."""
    if (kind := path.partition("/")[0]) in _NOT_MODELS:
        raise AddError(f"That address is among Hugging Face's {kind}. Give a model's page.")
    # A model itself can be called `tree`.
    if path.count("/") < 2 or not (page := _PAGE.fullmatch(path)):
        return unquote(path)
    name, inner = page["repository"], unquote(page["path"] or "")
    if page["view"] == "discussions" or not page["revision"]:
        return name
    if inner.endswith(".gguf"):
        name += f"/{inner}"
    elif inner and (page["view"] == "tree" or not _describes_the_model(inner)):
        raise AddError(
            f"That address leads to `{inner[:200]}` inside {name}. Add `{name}` for the whole "
            "model, or download that part and add it from this computer."
        )
    return f"{name}@{unquote(page['revision'])}"


def _describes_the_model(file: str) -> bool:
    """Other files, such as `model.onnx`, may be models of their own."""
    return "/" not in file and file.endswith((".json", ".md", ".txt", ".safetensors", ".bin"))
