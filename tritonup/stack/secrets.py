"""The values that a stack's log and its commands' errors must not show."""

import json
from contextlib import suppress
from typing import Any

from tritonup.errors import SettingsError, TritonupError
from tritonup.redaction import secrets_in
from tritonup.settings import Settings
from tritonup.settings.stack_file import ENCRYPTED
from tritonup.stack import OPENED, Stack
from tritonup.state import StackState


def of_opened_stacks() -> set[str]:
    """The secrets of the stacks opened since the last call, as far as they can be read."""
    found: set[str] = set()
    while OPENED:
        stack, outputs = OPENED.popitem()
        found.update(secrets_in(outputs))
        with suppress(TritonupError):
            if stack.settings().secret_env_names():  # Decrypting takes a second or two.
                found |= secret_values(stack, server_inputs(stack))
    return found


def server_inputs(stack: Stack) -> list[dict[str, Any]]:
    """The resources' inputs, decrypted. A failed `up` leaves these, but no outputs."""
    text = stack.pulumi("stack", "export", "--show-secrets", doing="read the stack's secrets")
    return [resource.get("inputs") or {} for resource in StackState(text).resources]


def secret_values(stack: Stack, inputs: list[dict[str, Any]]) -> set[str]:
    """Those in the configuration, and those deployed, which differ until the next `up`."""
    try:
        settings = stack.settings()
    except SettingsError:
        settings = None
    found = set(_configured(stack, settings)) if settings else set()
    for one in inputs:
        found.update(secrets_in(one))
        with suppress(KeyError, TypeError, ValueError):
            for name, value in json.loads(one["env"]).items():
                # Only a variable that is still known to be plain is left readable.
                plain = settings and name in settings.env.keys() - settings.secret_env_names()
                if not plain:
                    found.add(value)
    return found


def _configured(stack: Stack, settings: Settings) -> list[str]:
    env = settings.plain_env()
    if ENCRYPTED in env.values():
        env = json.loads(stack.pulumi("config", "get", "env", doing="decrypt `env`"))
    return [str(env[name]) for name in settings.secret_env_names() if name in env]
