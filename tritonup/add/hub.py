"""A model on the Hugging Face Hub, at one commit. Only its small files come to this computer."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import requests
from huggingface_hub import HfApi, constants, hf_hub_url
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from tritonup.add.draft import AddError
from tritonup.add.hub_name import HubName
from tritonup.add.pretrained import MOST_JSON_BYTES, Pretrained
from tritonup.backends.served.vllm import gguf_header
from tritonup.check.hub import PUBLIC_HUB
from tritonup.errors import TritonupError
from tritonup.retry import attempts

T = TypeVar("T")
SECONDS = 20
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
_TOKENS_PAGE = f"{PUBLIC_HUB}/settings/tokens"


@dataclass(kw_only=True)
class HubModel(Pretrained):
    commit: str
    restricted: str = ""
    """`gated` or `private`, if only a token can read it."""
    counts: dict[str, int] = field(default_factory=dict)

    @classmethod
    def find(cls, name: HubName) -> "HubModel":
        ask = partial(HfApi(_endpoint()).model_info, name.repository, revision=name.revision)
        about = _call(name, lambda: ask(files_metadata=True, timeout=SECONDS))
        if not about.sha:
            raise AddError(f"Hugging Face names no commit of {name.repository}. Check HF_ENDPOINT.")
        return cls(
            about.id,  # That of a renamed model is its new one.
            about.id.rpartition("/")[2],
            {file.rfilename: file.size or 0 for file in about.siblings or ()},
            about.pipeline_tag or "",
            commit=about.sha,
            restricted="gated" if about.gated else "private" if about.private else "",
            counts=dict(about.safetensors.parameters) if about.safetensors else {},
        )

    def content(self, name: str) -> bytes:
        return self._from_file(name, lambda read: read(MOST_JSON_BYTES))

    def gguf_header(self, name: str) -> gguf_header.Header:
        """Hangs up before the weights."""
        return self._from_file(name, gguf_header.read)

    def parameter_counts(self, weights: list[str]) -> dict[str, int]:
        return self.counts

    def reference(self) -> dict[str, str]:
        return {"model": self.label, "revision": self.commit}

    def carried(self, names: list[str]) -> dict[str, Path]:
        return {}

    def notes(self) -> list[str]:
        pinned = (
            f"The server downloads {self.label} from Hugging Face, at commit {self.commit[:12]}."
        )
        token = (
            f"The model is {self.restricted}, so each stack but `local` needs your token: "
            "`pulumi config set --secret --path env.HF_TOKEN`."
        )
        return [pinned, token] if self.restricted else [pinned]

    def _from_file(self, name: str, take: Callable[[Callable[[int], bytes]], T]) -> T:
        # Not through the Hub's cache, where a snapshot without weights would pass for the model.
        url = hf_hub_url(self.label, name, revision=self.commit, endpoint=_endpoint())

        def fetch() -> T:
            with requests.get(url, auth=_sign, stream=True, timeout=SECONDS) as response:
                response.raise_for_status()
                return take(partial(response.raw.read, decode_content=True))

        return _call(HubName(self.label, self.commit), fetch)


def _endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or PUBLIC_HUB).rstrip("/")


def _sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
    """As a plain header, the token would lose to an entry in ~/.netrc."""
    request.headers.update(build_hf_headers())
    return request


def _call(name: HubName, request: Callable[[], T]) -> T:
    with _explaining(name):
        for attempt in attempts(_passes, seconds=SECONDS, most=3, pause=0.3, longest_pause=2):
            with attempt:
                answer = request()
    return answer


def _passes(error: BaseException) -> bool:
    return getattr(getattr(error, "response", None), "status_code", 0) in (429, 500, 502, 503, 504)


@contextmanager
def _explaining(name: HubName) -> Iterator[None]:
    try:
        yield
    except (TritonupError, gguf_header.BadFile):
        raise
    except Exception as error:  # The Hub client's errors change with its HTTP library.
        if (response := getattr(error, "response", None)) is not None:
            raise AddError(_refusal(name, response)) from None
        # The library's own words would quote the address, which may hold a password.
        why = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else type(error).__name__
        raise AddError(
            f"Cannot ask Hugging Face about {name.repository} ({why}). Check the name, the "
            "connection and HF_ENDPOINT, or add a folder that you have downloaded."
        ) from None


def _refusal(name: HubName, response: Any) -> str:
    model, status = name.repository, response.status_code
    page, signed = f"{PUBLIC_HUB}/{model}", "authorization" in build_hf_headers()
    code, said = (response.headers.get(f"X-Error-{part}", "") for part in ("Code", "Message"))
    if code == "RevisionNotFound":
        return (
            f"{model} has no revision `{name.revision}`. After the @, write a branch, a tag or a "
            f"commit from {page}/tree/main."
        )
    if status == 401 and signed:
        return (
            "Hugging Face does not accept this computer's token: it is mistyped, revoked or "
            f"expired. Make one that can read at {_TOKENS_PAGE}, then {_LOG_IN}."
        )
    if code == "GatedRepo" and "awaiting" in said:
        return (
            f"{model} is gated, and its authors have not yet approved your request. Wait until "
            f"{page} says that access is granted."
        )
    if code == "GatedRepo":
        then = "as the owner of this computer's token" if signed else f"and then {_LOG_IN}"
        return f"{model} is gated. Accept its licence at {page} {then}."
    if status in (401, 404):
        access = f"let your token read it at {_TOKENS_PAGE}" if signed else _LOG_IN
        return (
            f"There is no file or folder {model} here, and Hugging Face shows no model of that "
            f"name. Check its spelling. If the model is private, {access}."
        )
    if status == 403:
        why = f": {said[:300].rstrip('.')}" if said else " with status 403"
        return f"Hugging Face refuses {model}{why}. Check its spelling, and see {page}."
    return f"Hugging Face answered with status {status} for {model}. Try again in a few minutes."
