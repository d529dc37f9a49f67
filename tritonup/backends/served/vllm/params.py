"""A request's sampling parameters, with vLLM's names, defaults and bounds."""

import difflib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_CHOICES = 64
MAX_LOGPROBS = 20
MAX_STOPS = 64
MAX_STRUCTURE_CHARACTERS = 200_000
# NVIDIA's backend takes the first from release 25.11, and the second before.
SPELLINGS = ("structured_outputs", "guided_decoding")
_KINDS: dict[str, tuple[str, type | tuple[type, ...]]] = {
    "json": ("a JSON schema", (dict, str)),
    "json_object": ("true", bool),
    "choice": ("a list of one or more strings", list),
    "regex": ("a regular expression", str),
    "grammar": ("a grammar in Lark or GBNF", str),
}
# These ask for what the engine does anyway.
_IDLE_OPTIONS = ("disable_any_whitespace", "disable_fallback")


class BadRequest(ValueError):
    """The client's mistake, in words for the client."""


def bad_structure(problem: str) -> BadRequest:
    """It starts as vLLM's does. llguidance may quote the whole grammar."""
    shown = problem if len(problem) <= 600 else f"{problem[:300]} ... {problem[-300:]}"
    return BadRequest(f"Grammar error: {shown.encode(errors='replace').decode()}")


@dataclass(frozen=True)
class Structure:
    """What an answer must look like."""

    kind: str
    """json, choice, regex or grammar"""
    text: str
    """For the first two it is JSON."""


@dataclass(frozen=True)
class Sampling:
    n: int = 1
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    allowed_token_ids: tuple[int, ...] = ()
    max_tokens: int | None = 16
    min_tokens: int = 0
    stop: tuple[str, ...] = ()
    stop_token_ids: tuple[int, ...] = ()
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True
    logprobs: int | None = None
    truncate_prompt_tokens: int | None = None
    structure: Structure | None = None


def parse(text: str, vocabulary: int) -> Sampling:
    """Read a JSON object. Numbers and booleans may be strings, as NVIDIA's clients send them."""
    try:
        given = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"sampling_parameters is not JSON: {error}") from None
    if not isinstance(given, dict):
        raise BadRequest('sampling_parameters must be a JSON object, such as {"max_tokens": 64}.')
    rules = _rules(vocabulary)
    values: dict[str, Any] = {}
    for key, value in given.items():
        if value is None and key != "max_tokens":
            continue
        if key in SPELLINGS:
            if "structure" in values:
                raise BadRequest(f"Send only one of {' and '.join(SPELLINGS)}.")
            values["structure"] = _structure(key, value)
            continue
        if key not in rules:
            known = [*rules, *SPELLINGS]
            near = difflib.get_close_matches(key[:100], known, 1)
            hint = f"Did you mean {near[0]}?" if near else f"It has: {', '.join(known)}."
            raise BadRequest(f"This engine has no sampling parameter {key[:100]!r}. {hint}")
        expected, convert = rules[key]
        try:
            values[key] = None if value is None else convert(value)
        except (ValueError, TypeError, OverflowError):
            raise BadRequest(f"{key} must be {expected}, not {value!r:.100}.") from None
    sampling = Sampling(**values)
    if sampling.max_tokens is not None and sampling.min_tokens > sampling.max_tokens:
        raise BadRequest(f"min_tokens must not exceed max_tokens, which is {sampling.max_tokens}.")
    return sampling


def _structure(key: str, given: Any) -> Structure:
    """It may be an object, or as NVIDIA's backend needs it, a string of JSON."""
    try:
        given = json.loads(given) if isinstance(given, str) else given
        names = [
            n for n, v in _only(dict, given).items() if v is not None and n not in _IDLE_OPTIONS
        ]
    except RecursionError:
        raise bad_structure(f"{key} is nested too deeply. Flatten it.") from None
    except (ValueError, TypeError):
        raise BadRequest(f'{key} must be a JSON object, such as {{"choice": ["a"]}}.') from None
    if len(names) != 1 or names[0] not in _KINDS:
        raise BadRequest(f"{key} must have exactly one of {', '.join(_KINDS)}, not {names!r:.200}.")
    kind, value = names[0], given[names[0]]
    expected, types = _KINDS[kind]
    strings = kind != "choice" or (isinstance(value, list) and set(map(type, value)) == {str})
    if not isinstance(value, types) or value is False or not strings:
        raise BadRequest(f"{kind} in {key} must be {expected}, not {value!r:.100}.")
    if kind == "json_object":
        kind, value = "json", {"type": "object"}
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    if len(text) > MAX_STRUCTURE_CHARACTERS:
        raise bad_structure(
            f"{kind} has {len(text):,} characters, and at most {MAX_STRUCTURE_CHARACTERS:,} are "
            "allowed. Make it smaller."
        )
    return Structure(kind, text)


_Rule = tuple[str, Callable[[Any], Any]]


def _rules(vocabulary: int) -> dict[str, _Rule]:
    token = _whole(0, vocabulary - 1)[1]
    tokens = (
        f"a list of token ids below {vocabulary}",
        lambda value: tuple(token(item) for item in _only(list, value)),
    )
    bias = _real(-100, 100)[1]
    boolean = ("true or false", _boolean)
    return {
        "n": _whole(1, MAX_CHOICES),
        "temperature": _real(0, math.inf),
        "top_p": _real(0, 1, above=True),
        "top_k": _whole(-1, math.inf),
        "min_p": _real(0, 1),
        "seed": _whole(-(2**63), 2**64 - 1),
        "presence_penalty": _real(-2, 2),
        "frequency_penalty": _real(-2, 2),
        "repetition_penalty": _real(0, math.inf, above=True),
        "logit_bias": (
            f"an object from token ids below {vocabulary} to numbers from -100 to 100",
            lambda value: {token(k): bias(v) for k, v in _only(dict, value).items()},
        ),
        "allowed_token_ids": tokens,
        "max_tokens": _whole(1, math.inf),
        "min_tokens": _whole(0, math.inf),
        "stop": (f"a string or a list of up to {MAX_STOPS}, none of them empty", _stops),
        "stop_token_ids": tokens,
        "ignore_eos": boolean,
        "include_stop_str_in_output": boolean,
        "skip_special_tokens": boolean,
        "logprobs": _whole(0, MAX_LOGPROBS),
        "truncate_prompt_tokens": _whole(-1, math.inf),
    }


def _whole(low: int, high: float) -> _Rule:
    def convert(value: Any) -> int:
        number = int(value)
        if isinstance(value, bool) or (number != value and not isinstance(value, str)):
            raise ValueError
        if not low <= number <= high:
            raise ValueError
        return number

    return f"a whole number from {low} {'up' if high == math.inf else f'to {high}'}", convert


def _real(low: float, high: float, *, above: bool = False) -> _Rule:
    def convert(value: Any) -> float:
        number = float(value)
        if not (math.isfinite(number) and low <= number <= high) or (above and number == low):
            raise ValueError
        return number

    limit = "" if high == math.inf else f" and at most {high}"
    return f"a number {'above' if above else 'of at least'} {low}{limit}", convert


def _boolean(value: Any) -> bool:
    return ["false", "true", "0", "1"].index(str(value).lower()) % 2 == 1


def _stops(value: Any) -> tuple[str, ...]:
    stops = [value] if isinstance(value, str) else _only(list, value)
    if len(stops) > MAX_STOPS or not all(_only(str, stop) for stop in stops):
        raise ValueError
    return tuple(stops)


def _only(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError
    return value
