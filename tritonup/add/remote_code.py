"""Python code that comes with a model, and runs on the server only if the user allows it."""

from collections.abc import Iterator
from typing import Any

from tritonup.add.draft import AddError
from tritonup.add.hub import HubModel
from tritonup.add.hub_name import parse_hub_name
from tritonup.add.pretrained import Pretrained
from tritonup.add.task import OWN_CODE
from tritonup.repository.findings import quoted

_CONFIGS = ("config.json", "tokenizer_config.json", "preprocessor_config.json")
# Language models that transformers has taken in, whose authors still list their own code. Other
# models borrow a type such as `bert` and then compute something else, so the type is no guide.
_TAKEN_IN = frozenset({"deepseek_v2", "deepseek_v3", "falcon", "phi", "phi3", "stablelm"})


def remote_code_settings(
    model: Pretrained, folder: str, *, trusted: bool, generates: bool
) -> dict[str, Any]:
    """The keys of `model.json` that allow the code, and pin it if it is kept elsewhere."""
    classes = sorted({one for name in _CONFIGS for one in _classes(model.settings(name, folder))})
    native = generates and model.settings("config.json", folder).get("model_type") in _TAKEN_IN
    if not classes or (native and not trusted):
        return {}
    if not trusted:
        raise AddError(
            f"{model.label} needs Python code of its own ({quoted(classes, 3)}), which would run "
            "on your server and could read the stack's secrets. If you have read it or trust its "
            "authors, add --trust-remote-code."
        )
    homes = sorted({name.partition("--")[0] for name in classes if "--" in name})
    # One `code_revision` counts for every class.
    if len(homes) > 1 or (homes and not all("--" in name for name in classes)):
        raise AddError(
            f"{model.label} takes code from several repositories, which cannot all be pinned. "
            + OWN_CODE
        )
    pinned = {"code_revision": HubModel.find(parse_hub_name(homes[0])).commit} if homes else {}
    return {"trust_remote_code": True, **pinned}


def _classes(config: dict[str, Any]) -> Iterator[str]:
    """A tokenizer names a slow class and a fast one, either of which may be null."""
    listed = config.get("auto_map") or {}
    for entry in listed.values() if isinstance(listed, dict) else listed:
        yield from filter(None, [entry] if isinstance(entry, str) else entry or ())
