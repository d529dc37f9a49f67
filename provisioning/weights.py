"""Download the Hub weights of models on `vllm` or on our engine, ahead of their load.

Clients then do not wait for the download, and a refusal by the Hub is told in plain words.
"""

import inspect
import json
import posixpath
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

from provisioning import layout, templates
from provisioning.key_values import KeyValues
from provisioning.progress import StepReporter
from provisioning.remote import Remote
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


class HubRefusedError(DeployError):
    """The Hub has no such model, or does not let this token read it."""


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
    models = list(models)
    another_hub = env.get("VLLM_USE_MODELSCOPE", "").lower() == "true"
    wanted, pinned = [] if another_hub else on_the_hub(models), for_the_engine(models)
    if not (names := dict.fromkeys([each[0] for each in wanted] + [name for name, _ in pinned])):
        return
    with progress.step(f"Downloading {', '.join(names)}"):
        folder = f"{layout.RUN}/fetch-{secrets.token_hex(4)}"
        remote.write_folder(folder, {"env": env_file(env), **script_files(wanted, pinned)})
        script = templates.script("fetch-weights.sh", folder=folder, image=image)
        done = remote.run(script, doing="download the weights", timeout=seconds, check=False)
    if done.code == _REFUSED:
        raise HubRefusedError(
            f"Hugging Face refuses {KeyValues(done.stdout).first('refused')}. Check `model` and "
            "`revision` in its model.json. A gated or private model needs a token that may read "
            "it: `pulumi config set --secret --path env.HF_TOKEN`."
        )
    if done.code:
        progress.report(f"Warning: the weights will download as they load.\n{tail(done.stderr, 3)}")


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
    wanted: list[HubDownload], pinned: Sequence[EngineDownload] = ()
) -> dict[str, str]:
    """`fetch.py`, and what must lie beside it."""
    return {
        "fetch.py": templates.render("fetch_weights.py"),
        "gguf_files.py": inspect.getsource(gguf_files),
        "engine_download.py": inspect.getsource(download),
        "wanted.json": json.dumps({"vllm": wanted, "engine": pinned}),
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
