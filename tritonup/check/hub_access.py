"""Whether the server will be allowed to download its models. The only check that uses a network."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tritonup.backends.served.vllm import gguf_files
from tritonup.check import hub
from tritonup.check.encoders import kind_of, may_have_stages, refuse_kind
from tritonup.check.engine_fit import is_gated, missing_token
from tritonup.check.models import Checked
from tritonup.check.profile import ServerProfile
from tritonup.check.vllm import HUB_NAME, Engine
from tritonup.settings.stack_file import ENCRYPTED

_NO_HUB = ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "VLLM_USE_MODELSCOPE")
_PROXY_HERE = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?(/|$)")
_ANY_FILE = "config.json"
_TOKENS_PAGE = f"{hub.PUBLIC_HUB}/settings/tokens"
_SET_TOKEN = "run `pulumi config set --secret --path env.HF_TOKEN`"


@dataclass(frozen=True)
class _Wanted:
    repository: str
    revision: str = "main"
    file: str = ""
    """A file that must be there."""


@dataclass(frozen=True)
class _Token:
    value: str = field(repr=False)
    name: str = "HF_TOKEN"
    renewal: str = _SET_TOKEN


def check_hub_access(models: Sequence[Checked], profile: ServerProfile) -> None:
    """Ask about each repository that the models name, as the server will."""
    shell = os.environ if profile.is_local else _shells_way_to_the_hub()
    env = {**shell, **profile.settings.plain_env()}
    if any(_is_on(env, name) for name in _NO_HUB) or env.get("HF_ENDPOINT") == ENCRYPTED:
        return
    asker = _Asker(env)
    for model in models:
        for engine in (*model.contents.engines, *model.contents.downloads):
            for key, revision_key, wanted in _wanted_by(engine):
                if profile.is_local and _is_cached(wanted, engine, env):
                    continue
                token = _token(profile, engine.values.get("hf_token"))
                try:
                    refusal = asker.ask(wanted, token)
                except hub.NoAnswer as reason:
                    engine.add("warning", key, *_unanswered(wanted, reason))
                    return  # Each further question would wait as long.
                if refusal:
                    where = revision_key if refusal.code == "RevisionNotFound" else key
                    engine.add("error", where, *_explain(refusal, wanted, token, where))
                elif key == "model" and engine in model.contents.engines and not engine.is_gguf:
                    refuse_kind(engine, _kind_of(wanted, token, asker), profile)
    for model in models:
        _check_parameters(model, asker, profile)


def _kind_of(wanted: _Wanted, token: _Token, asker: "_Asker") -> str:
    """What the model is, if it generates no text."""
    if not isinstance(config := asker.read(wanted, token), dict):
        return ""
    stages = None
    with suppress(hub.NoAnswer):
        if may_have_stages(config):
            stages = asker.read(replace(wanted, file="modules.json"), token)
    return kind_of(config, stages)


def _shells_way_to_the_hub() -> dict[str, str]:
    """A remote server sees none of the shell's variables, so only these count.

    A mirror elsewhere must not get the stack's token, and cannot speak for the server's Hub.
    """
    asking_less = ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_IMPLICIT_TOKEN")
    way = {name: os.environ.get(name, "") for name in asking_less}
    endpoint = os.environ.get("HF_ENDPOINT", "")
    return way | ({"HF_ENDPOINT": endpoint} if _PROXY_HERE.match(endpoint) else {})


def _check_parameters(model: Checked, asker: "_Asker", profile: ServerProfile) -> None:
    """A Python model may download what a parameter names."""
    for key, parameter in sorted(model.report.config.parameters.items()):
        wanted = _Wanted(name := parameter.string_value)
        if is_gated(name) and HUB_NAME.fullmatch(name) and (token := _token(profile)).value:
            with suppress(hub.NoAnswer):
                if refusal := asker.ask(wanted, token):
                    model.report.warn(("parameters", key), *_explain(refusal, wanted, token, key))


class _Asker:
    """Asks each question once."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._ask_hub = cache(partial(hub.ask, env.get("HF_ENDPOINT") or hub.PUBLIC_HUB))
        self._only_on_demand = _is_on(env, "HF_HUB_DISABLE_IMPLICIT_TOKEN")

    def ask(self, wanted: _Wanted, token: _Token) -> hub.Refusal | None:
        if not isinstance(answer := self._answer(wanted, token), hub.Refusal):
            return None
        # Only a reader is told that a file is missing.
        return None if answer.code == "EntryNotFound" and not wanted.file else answer

    def read(self, wanted: _Wanted, token: _Token) -> Any:
        """The content of its JSON file, if that can be had."""
        answer = self._answer(wanted, token)
        return answer.value if isinstance(answer, hub.Content) else None

    def _answer(self, wanted: _Wanted, token: _Token) -> hub.Refusal | hub.Content | None:
        if token.value == ENCRYPTED:
            return None
        if self._only_on_demand:
            answer = self._ask(wanted, "")
            if not isinstance(answer, hub.Refusal) or answer.status != 401:
                return answer
        return self._ask(wanted, token.value)

    def _ask(self, wanted: _Wanted, token: str) -> hub.Refusal | hub.Content | None:
        if not (token.isascii() and token.isprintable()):
            return hub.Refusal(401, "", "")  # No header can carry it.
        return self._ask_hub(wanted.repository, wanted.revision, wanted.file or _ANY_FILE, token)


def _is_on(env: Mapping[str, str], name: str) -> bool:
    """A value that cannot be read here may well be a yes."""
    return env.get(name, "").upper() in ("1", "ON", "YES", "TRUE", ENCRYPTED.upper())


def _wanted_by(engine: Engine) -> Iterator[tuple[str, str, _Wanted]]:
    """Each with the keys of its name and of its revision. One fault is reported once."""
    values, seen = engine.values, set()
    for key in ("model", "tokenizer", "hf_config_path"):
        name = values.get(key) or engine.model
        own_revision = key == "tokenizer" and values.get("tokenizer_revision")
        revision_key = "tokenizer_revision" if own_revision else "revision"
        revision = values.get(revision_key) if own_revision or name == engine.model else None
        if engine.carried(name) or (key == "tokenizer" and values.get("skip_tokenizer_init")):
            continue
        remote = gguf_files.on_hub(name) or gguf_files.OnHub(name)
        wanted = _Wanted(remote.repository, revision or "main", remote.file)
        if HUB_NAME.fullmatch(remote.repository) and wanted not in seen:
            seen.add(wanted)
            yield key, revision_key, wanted


def _token(profile: ServerProfile, own: object = None) -> _Token:
    """The one that the server will send. `own` is `hf_token` in model.json."""
    if own and isinstance(own, str):
        return _Token(own.strip(), "`hf_token`", f"remove `hf_token` and {_SET_TOKEN}")
    env = profile.settings.plain_env()
    if given := env.get("HF_TOKEN") or env.get("HUGGING_FACE_HUB_TOKEN"):
        return _Token(given.strip())
    if not profile.is_local:
        return _Token("")
    from huggingface_hub import get_token  # Slow to import, and seldom needed.

    return _Token(get_token() or "", "this computer's token")


def _is_cached(wanted: _Wanted, engine: Engine, env: Mapping[str, str]) -> bool:
    """The Hub's client falls back on its cache when it is refused."""
    from huggingface_hub import constants

    in_home = env.get("HF_HOME") and f"{env['HF_HOME']}/hub"
    chosen = engine.values.get("download_dir") or env.get("HF_HUB_CACHE") or in_home
    root = Path(chosen or constants.HF_HUB_CACHE).expanduser()
    root /= f"models--{wanted.repository.replace('/', '--')}"
    try:
        branch = root / "refs" / wanted.revision
        commit = branch.read_text().strip() if branch.is_file() else wanted.revision
        snapshot = root / "snapshots" / commit
        if wanted.file:
            return (snapshot / wanted.file).is_file()
        # A gated model's licence and README can be had without access.
        return any(file.suffix in (".json", ".gguf") for file in snapshot.rglob("*"))
    except (OSError, ValueError):
        return False


def _unanswered(wanted: _Wanted, reason: hub.NoAnswer) -> tuple[str, str]:
    return (
        f"tritonup could not ask Hugging Face for access to {wanted.repository}: {reason}.",
        "The deployment continues. It will fail if the server cannot download the model.",
    )


def _explain(refusal: hub.Refusal, wanted: _Wanted, token: _Token, key: str) -> tuple[str, str]:
    """The cause and the fix."""
    name, page = wanted.repository, f"{hub.PUBLIC_HUB}/{wanted.repository}"
    if refusal.code == "RevisionNotFound":
        cause = f"{name} has no revision `{wanted.revision}`."
        return cause, f"Set `{key}` to a branch, a tag or a commit from {page}/tree/main."
    if refusal.code == "EntryNotFound":
        return f"{name} has no file `{wanted.file}`.", f"Choose one from {page}/tree/main."
    if refusal.status == 401 and token.value:
        cause = f"Hugging Face does not accept {token.name}: it is mistyped, revoked or expired."
        return cause, f"Make a token that can read at {_TOKENS_PAGE}, then {token.renewal}."
    if refusal.code == "GatedRepo" and not token.value:
        return missing_token(name)
    if refusal.code == "GatedRepo" and "awaiting" in refusal.message:
        cause = f"{name} is gated, and its authors have not yet approved the request for access."
        return cause, f"Wait until {page} says that access is granted."
    if refusal.code == "GatedRepo":
        cause = f"{name} is gated, and the owner of {token.name} has not been granted access."
        return cause, f"Sign in as that user, accept the licence at {page}, and wait for approval."
    if refusal.status == 403:
        cause = f"Hugging Face refuses {name}: {refusal.message.rstrip('.')}."
        fix = f"Let the token read it at {_TOKENS_PAGE}, or see {page} for the reason."
        return cause, fix if token.value else f"See {page} for the reason."
    if token.value:
        cause = (
            f"Hugging Face has no model {name}, or it is private and {token.name} cannot see it."
        )
        return cause, f"Correct `{key}`, or let the token read it at {_TOKENS_PAGE}."
    cause = f"Hugging Face has no public model {name}."
    return cause, f"Correct `{key}`. If the model is private, {_SET_TOKEN}."
