"""Download the Hub weights of models on `vllm` or on our engine, ahead of their load.

Clients then do not wait for the download, and a refusal by the Hub is told in plain words.
"""

import inspect
import json
import posixpath
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from provisioning import head_start, host_program, layout, templates
from provisioning.key_values import KeyValues
from provisioning.progress import StepReporter
from provisioning.remote import Done, Remote
from provisioning.variables import env_file
from tritonup.backends.served.engine import download
from tritonup.backends.served.engine import settings as engine_settings
from tritonup.backends.served.vllm import gguf_files
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.repository import Model

_REFUSED = 3  # A status of `fetch_weights.py`.
_USUAL_FORMATS = (None, "auto", "gguf")

HubDownload = tuple[str, str | None, bool]
"""A name, its revision, and whether its weights are wanted too."""
EngineDownload = tuple[str, str | None]
"""A name and its revision."""
ExactDownload = tuple[str, str, str, str]
"""A name, the kind of its repository, a commit and a file."""


class HubRefusedError(DeployError):
    """The Hub has no such model, or does not let this token read it."""


@dataclass(frozen=True)
class Wanted:
    """What one run of `fetch_weights.py` downloads."""

    vllm: Sequence[HubDownload] = ()
    engine: Sequence[EngineDownload] = ()
    exact: Sequence[ExactDownload] = ()

    @property
    def names(self) -> list[str]:
        """The models, as their settings name them."""
        every = (*self.vllm, *self.engine, *self.exact)
        return list(dict.fromkeys(str(each[0]) for each in every))

    @property
    def repositories(self) -> set[str]:
        """The models' folders in Hugging Face's cache."""
        places = (name.partition(":")[0].split("/")[:2] for name in self.names)
        return {"--".join(["models", *place]) for place in places}

    @property
    def title(self) -> str:
        """The step's name."""
        return f"Downloading {', '.join(self.names)}"

    def files(self) -> dict[str, str]:
        """`fetch.py`, and what must lie beside it."""
        return script_files(list(self.vllm), self.engine, self.exact)


def wanted_by(models: Iterable[Model], env: Mapping[str, str]) -> Wanted:
    """What these models are known to download."""
    models = list(models)
    another_hub = env.get("VLLM_USE_MODELSCOPE", "").lower() == "true"
    return Wanted([] if another_hub else on_the_hub(models), for_the_engine(models))


def fetch_weights(
    remote: Remote,
    models: Iterable[Model],
    *,
    image: str,
    env: Mapping[str, str],
    seconds: float,
    progress: StepReporter,
) -> None:
    """Fill the cache. Only a refusal by the Hub is an error: the load can still do the rest."""
    if not (wanted := wanted_by(models, env)).names:
        return
    if (done := _fetch_in(image, remote, wanted, env, seconds, progress)).code:
        progress.report(f"Warning: the weights will download as they load.\n{tail(done.stderr, 3)}")


def fetch_early(remote: Remote, wanted: Wanted, *, env: Mapping[str, str], seconds: float) -> bool:
    """The same without the image, after `head_start.begin`. False if that must do the rest."""
    files = {**wanted.files(), "run": templates.script("head-start-weights.sh")}
    done = head_start.run(remote, files, env, seconds)
    _require_access(done)
    host_program.call(remote, "hub_cache.py", "take_early", doing="store the weights")
    return not done.code


def pin(remote: Remote, repositories: Mapping[str, Any]) -> list[ExactDownload]:
    """Point the cache's branches at the proven commits. Returns the files that it lacks of them."""
    if not repositories:
        return []
    lacking = host_program.call(
        remote, "hub_cache.py", "pin", repositories, doing="pin the weights"
    )
    return [
        ("/".join(name), kind.removesuffix("s"), commit, path)
        for folder, commit, path in lacking
        for kind, *name in [folder.split("--")]
    ]


def fetch_pinned(
    remote: Remote,
    repositories: Mapping[str, Any],
    *,
    image: str,
    env: Mapping[str, str],
    seconds: float,
    progress: StepReporter,
) -> None:
    """Give the cache exactly these files. The load will not ask the Hub, so any gap is an error."""
    if not (wanted := Wanted(exact=pin(remote, repositories))).names:
        return
    if (done := _fetch_in(image, remote, wanted, env, seconds, progress)).code:
        raise DeployError(
            f"Could not download the proven commit of {', '.join(wanted.names)}:\n"
            f"{tail(done.stderr, 3)}\nTry again when Hugging Face answers."
        )


def _fetch_in(
    image: str,
    remote: Remote,
    wanted: Wanted,
    env: Mapping[str, str],
    seconds: float,
    progress: StepReporter,
) -> Done:
    with progress.step(wanted.title, phase="weights"):
        folder = f"{layout.RUN}/fetch-{secrets.token_hex(4)}"
        remote.write_folder(folder, {"env": env_file(env), **wanted.files()})
        script = templates.script("fetch-weights.sh", folder=folder, image=image)
        done = remote.run(script, doing="download the weights", timeout=seconds, check=False)
    _require_access(done)
    return done


def _require_access(done: Done) -> None:
    if done.code == _REFUSED:
        raise HubRefusedError(
            f"Hugging Face refuses {KeyValues(done.stdout).first('refused')}. Check `model` and "
            "`revision` in its model.json. A gated or private model needs a token that may read "
            "it: `pulumi config set --secret --path env.HF_TOKEN`."
        )


def on_the_hub(models: Iterable[Model]) -> list[HubDownload]:
    """What the `vllm` models will look for in the usual cache."""
    return [each for model in models if model.backend == "vllm" for each in _wanted_by(model)]


def for_the_engine(models: Iterable[Model]) -> list[EngineDownload]:
    """What the models on our engine will download."""
    found: list[EngineDownload] = []
    for model in (model for model in models if model.backend == engine_settings.BACKEND):
        for path, given in model.engines.items():
            with suppress(engine_settings.BadSetting):  # The load reports it.
                settings = engine_settings.parse(given)
                if _is_remote(settings.model, path, model):
                    found.append((settings.model, settings.revision))
    return found


def script_files(
    wanted: list[HubDownload],
    pinned: Sequence[EngineDownload] = (),
    exact: Sequence[ExactDownload] = (),
) -> dict[str, str]:
    """`fetch.py`, and what must lie beside it."""
    return {
        "fetch.py": templates.render("fetch_weights.py"),
        "gguf_files.py": inspect.getsource(gguf_files),
        "engine_download.py": inspect.getsource(download),
        "wanted.json": json.dumps({"vllm": wanted, "engine": pinned, "exact": exact}),
    }


def _wanted_by(model: Model) -> Iterator[HubDownload]:
    for path, engine in model.engines.items():
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            own_way = engine.get("download_dir") or isinstance(engine.get("hf_token"), str)
            if own_way or engine.get("load_format") not in _USUAL_FORMATS:
                continue
            if _is_remote(name := engine["model"], path, model):
                yield name, engine.get("revision"), True
            for key in ("tokenizer", "hf_config_path"):
                if (other := engine.get(key) or name) != name and _is_remote(other, path, model):
                    yield other, engine.get(f"{key}_revision"), False


def _is_remote(name: str, beside: str, model: Model) -> bool:
    place = posixpath.join(posixpath.dirname(beside), gguf_files.split_quantization(name)[0])
    carried = any(f"{file.path}/".startswith(f"{place.rstrip('/')}/") for file in model.files)
    return not carried and not name.startswith(("/", ".", "~"))
