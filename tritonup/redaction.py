"""The secrets that this process knows of, for the places through which all its messages pass."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from tritonup.ops.scrub import Scrubber

_VARIABLES = (
    *("DIGITALOCEAN_TOKEN", "DIGITALOCEAN_ACCESS_TOKEN", "PULUMI_ACCESS_TOKEN"),
    *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    *("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "WANDB_API_KEY", "TRITONUP_API_KEY"),
)
_SECRET_INPUT = re.compile(r"(apiKey|notifyUrl|secret|token)$", re.IGNORECASE)

_lock = threading.RLock()
_known: set[str] = set()
_sources: list[Callable[[], Iterable[str]]] = []


def remember(secrets: Iterable[str]) -> None:
    """Have `redact` hide these from now on."""
    with _lock:
        _known.update(secrets)


def remember_from(source: Callable[[], Iterable[str]]) -> None:
    """For secrets that are slow to get: `source` is asked only when there is text to redact."""
    with _lock:
        _sources.append(source)


def redact(text: str) -> str:
    """`text` without the remembered secrets and the credentials in the environment."""
    with _lock:
        for source in _sources:
            _known.update(source())
        secrets = [*_known, *(os.environ.get(name, "") for name in _VARIABLES)]
    return Scrubber(secrets).hide(text)


def secrets_in(inputs: Mapping[str, Any]) -> Iterator[str]:
    """The secret values among a resource's inputs."""
    for key, value in inputs.items():
        if key == "apiKeys" and isinstance(value, Mapping):
            yield from (one for one in value.values() if isinstance(one, str))
        elif isinstance(value, Mapping):
            yield from secrets_in(value)
        elif isinstance(value, str) and _SECRET_INPUT.search(key):
            yield value
    with suppress(KeyError, TypeError):
        yield from (value for value in inputs["hide"] if isinstance(value, str))
    with suppress(KeyError, TypeError, ValueError):  # In a preview an input may be unknown.
        env = json.loads(inputs["env"])
        yield from (env[name] for name in inputs["secretNames"] if name in env)
