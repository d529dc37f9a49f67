"""The setting `apiKeys`: a name for each key, and its limit. The keys' values are never in it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator

from tritonup.errors import suggest
from tritonup.settings.values import structured

OWN_KEY = "apiKey"
"""The name under which the stack's own key is counted."""
NAME = re.compile(r"[A-Za-z][A-Za-z0-9._@-]{0,47}")
"""Safe in nginx's config, a header, a label and a URN, and too short for a key."""
MOST_KEYS = 200
MOST_PER_MINUTE = 1_000_000
_LIMIT, _VERSION = _OPTIONS = ("requestsPerMinute", "version")


@dataclass(frozen=True)
class NamedKey:
    name: str
    requests_per_minute: int | None = None
    version: str = "1"
    """Any other value makes a new key."""


def parse_keys(value: object) -> tuple[NamedKey, ...]:
    """From a map by name, a list, or names with commas. Raises `ValueError`."""
    if isinstance(value, tuple) and all(isinstance(item, NamedKey) for item in value):
        return value
    keys: dict[str, NamedKey] = {}
    for position, (given, options) in enumerate(_entries(structured(value)), 1):
        if position > MOST_KEYS:
            raise ValueError(f"may name at most {MOST_KEYS} keys")
        name = _name(given, position)
        if name.lower() in keys:
            raise ValueError(f"names `{name}` twice. Give each key a name of its own")
        keys[name.lower()] = _key(name, structured(options))
    return tuple(sorted(keys.values(), key=lambda key: key.name))


def _entries(value: object) -> Iterator[tuple[object, object]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        for item in value:
            if isinstance(item, dict) and "name" in item:
                yield item["name"], {key: item[key] for key in item if key != "name"}
            else:
                yield from item.items() if isinstance(item, dict) else [(item, None)]
    else:
        words = (word.strip(" '\"") for word in str(value).strip().strip("[]").split(","))
        yield from ((word, None) for word in words if word)


def _name(given: object, position: int) -> str:
    # It is not quoted, since it may be a key that was pasted here.
    if not isinstance(given, str) or not NAME.fullmatch(name := given.strip()):
        raise ValueError(
            f"name {position} must be text that starts with a letter, and has at most 48 letters, "
            "digits, `.`, `_`, `@` and `-`. Write only names here: tritonup makes the keys"
        )
    if name.lower() == OWN_KEY.lower():
        raise ValueError(f"`{name}` is the name of the stack's own key. Choose another")
    if name == _LIMIT:
        raise ValueError(f"`{_LIMIT}` belongs to one key. Indent it below that key's name")
    return name


def _key(name: str, options: object) -> NamedKey:
    if options in (None, ""):
        return NamedKey(name)
    if not isinstance(options, dict):
        raise ValueError(
            f"`{name}` takes no value, since tritonup makes the key. "
            f"Write `{name}: {{}}`, or `{name}: {{{_LIMIT}: 60}}`"
        )
    for option in (str(option)[:32] for option in options):
        if option not in _OPTIONS:
            raise ValueError(
                f"`{name}` has `{option}`, and a key takes only `{_LIMIT}` and `{_VERSION}`."
                + suggest(option, _OPTIONS)
            )
    version = options.get(_VERSION)
    if isinstance(version, dict | list):
        raise ValueError(f"the `{_VERSION}` of `{name}` must be a number or a word")
    limit = _limit(name, options[_LIMIT]) if _LIMIT in options else None
    return NamedKey(name, limit, "1" if version in (None, "") else str(version))


def _limit(name: str, value: object) -> int:
    whole = re.fullmatch(r"([0-9]{1,7})(\.0)?", str(value).strip())
    if not whole or not 1 <= int(whole[1]) <= MOST_PER_MINUTE:
        raise ValueError(
            f"the `{_LIMIT}` of `{name}` must be a whole number from 1 to {MOST_PER_MINUTE}. "
            "For no limit, leave it out"
        )
    return int(whole[1])


NamedKeys = Annotated[tuple[NamedKey, ...], BeforeValidator(parse_keys)]
