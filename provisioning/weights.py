"""Download the Hub weights of `vllm` models ahead of a restart, so that clients do not wait."""

import json
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from provisioning import layout, templates
from provisioning.listing import Listing
from provisioning.progress import Progress
from provisioning.remote import Remote
from provisioning.variables import env_file
from tritonup.commands import tail
from tritonup.errors import DeployError
from tritonup.repository import Model

_REFUSED = 3  # A status of `fetch_weights.py`.


def fetch_weights(
    remote: Remote,
    models: Iterable[Model],
    *,
    image: str,
    env: Mapping[str, str],
    seconds: float,
    progress: Progress,
) -> None:
    """Fill the cache. Only a refusal by the Hub is an error: the load can still do the rest."""
    wanted = [pair for model in models if model.backend == "vllm" for pair in _on_the_hub(model)]
    if not wanted:
        return
    with progress.step(f"Downloading {', '.join(name for name, _ in wanted)}"):
        folder = f"{layout.RUN}/fetch-{secrets.token_hex(4)}"
        files = {
            "env": env_file(env),
            "fetch.py": templates.render("fetch_weights.py"),
            "wanted.json": json.dumps(wanted),
        }
        remote.write_folder(folder, files)
        script = templates.script("fetch-weights.sh", folder=folder, image=image)
        done = remote.run(script, doing="download the weights", timeout=seconds, check=False)
    if done.code == _REFUSED:
        raise DeployError(
            f"Hugging Face refuses {Listing(done.stdout).first('refused')}. Check `model` and "
            "`revision` in its model.json. A gated or private model needs a token that may read "
            "it: `pulumi config set --secret --path env.HF_TOKEN`. Triton was left as it was."
        )
    if done.code:
        progress.report(f"Warning: the weights will download as they load.\n{tail(done.stderr, 3)}")


def _on_the_hub(model: Model) -> Iterator[tuple[str, str | None]]:
    """Each name and revision that the model will look for in the usual cache."""
    for file in model.files:
        if not file.path.endswith("/model.json"):
            continue
        raw = file.source if isinstance(file.source, bytes) else file.source.read_bytes()
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            engine = json.loads(raw)
            usual = not engine.get("download_dir") and engine.get("load_format", "auto") == "auto"
            if usual and not engine["model"].startswith(("/", ".", "~")):
                yield engine["model"], engine.get("revision")
