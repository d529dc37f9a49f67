"""What NVIDIA's backend and vLLM 0.10 and 0.11 make of `sampling_parameters`."""

import json

from llguidance import LLMatcher, grammar_from

# The backend hides whatever goes wrong while it builds the parameters, and fails on the next line.
MISLEADING = "'NoneType' object has no attribute 'lora_name'"
# It casts these with the builtin of their type: null fails, 1.5 is 1, and "false" is true.
_INTS = {"n": 1, "top_k": 0, "min_tokens": 0, "max_tokens": 16}
_INTS |= dict.fromkeys(("seed", "logprobs", "prompt_logprobs", "best_of"))
_FLOATS = {"temperature": 1.0, "top_p": 1.0, "min_p": 0.0, "repetition_penalty": 1.0}
_FLOATS |= {"presence_penalty": 0.0, "frequency_penalty": 0.0}
_BOOLS = {"ignore_eos": False, "include_stop_str_in_output": False, "detokenize": True}
_BOOLS |= {"skip_special_tokens": True, "spaces_between_special_tokens": True}
_UNCAST = ("stop", "stop_token_ids", "logit_bias", "allowed_token_ids", "bad_words")
_UNCAST += ("truncate_prompt_tokens", "extra_args", "lora_name", "guided_decoding")
_KINDS = {"json": (str, dict), "regex": str, "choice": list, "grammar": str, "json_object": bool}
_OPTIONS = {"disable_fallback", "disable_any_whitespace", "disable_additional_properties"}
_OPTIONS |= {"whitespace_pattern"}


def read(given, spelling, vocabulary):
    """The parameters with their defaults, and in `constraint` the structured output."""
    try:
        values = _build(given, spelling)
    except Exception:
        raise AttributeError(MISLEADING) from None
    _admit(values, vocabulary)
    return values


def _build(given, spelling):
    values = _INTS | _FLOATS | _BOOLS | dict.fromkeys((*_UNCAST, "constraint"))
    for key, value in given.items():
        if key == spelling:
            values["constraint"] = _constraint(json.loads(value))
        elif key in _UNCAST:
            values[key] = value
        else:
            (cast,) = (c for c, of in ((int, _INTS), (float, _FLOATS), (bool, _BOOLS)) if key in of)
            values[key] = cast(value)
    stop = values["stop"]
    values["stop"] = [stop] if isinstance(stop, str) else [] if stop is None else stop
    values["stop_token_ids"] = values["stop_token_ids"] or []
    assert values["n"] == 1 or (values["n"] > 1 and values["temperature"] != 0)
    assert abs(values["presence_penalty"]) <= 2 and abs(values["frequency_penalty"]) <= 2
    assert values["repetition_penalty"] > 0 and values["temperature"] >= 0
    assert 0 < values["top_p"] <= 1 and 0 <= values["min_p"] <= 1 and values["top_k"] >= -1
    assert 0 <= values["min_tokens"] <= values["max_tokens"] >= 1
    assert (values["logprobs"] or 0) >= -1
    assert isinstance(values["stop"], list) and all(len(each) for each in values["stop"])
    assert all(isinstance(token, int) for token in values["stop_token_ids"])
    return values


def _constraint(given):
    assert given.keys() <= _KINDS.keys() | _OPTIONS
    (kind,) = (kind for kind in _KINDS if given.get(kind) is not None)
    assert isinstance(given[kind], _KINDS[kind])
    assert kind != "choice" or all(isinstance(each, str) for each in given[kind])
    return given


def _admit(values, vocabulary):
    """The engine's own checks, whose messages do reach the client."""
    if values["guided_decoding"] is not None:  # 25.11 passes it on as the string that it is.
        raise AttributeError("'str' object has no attribute '_backend'")
    if not 0 <= (values["logprobs"] or 0) <= 20:
        raise ValueError(
            f"Requested sample logprobs of {values['logprobs']}, which is greater than max "
            "allowed: 20"
        )
    if values["logit_bias"]:
        raise TypeError("'<' not supported between instances of 'str' and 'int'")
    if (allowed := values["allowed_token_ids"]) is not None:
        if not allowed:
            raise ValueError("allowed_token_ids is not None and empty!")
        if not all(0 <= token < vocabulary for token in allowed):
            raise ValueError("allowed_token_ids contains out-of-vocab token id!")
    if not -(2**63) <= (values["seed"] or 0) < 2**64:
        raise OverflowError("can't serialize ints < -2**63 or > 2**64 - 1")
    if values["constraint"]:
        _compile(values["constraint"])


def _compile(constraint):
    """vLLM tries xgrammar and then llguidance. This has only the second, the stricter one."""
    (kind,) = (kind for kind in _KINDS if constraint.get(kind) is not None)
    value = constraint[kind]
    if value == []:
        raise ValueError("Choice '[]' cannot be an empty list")
    if value is False:
        raise ValueError("No valid structured output parameter found")
    if kind == "json_object":
        return
    text = value if isinstance(value, str) else json.dumps(value)
    if problem := LLMatcher.validate_grammar(grammar_from(kind, text)):
        raise ValueError(f"Grammar error: {problem}")
    if kind == "json" and _lists_items(json.loads(text)):
        # An engine keeps the library of its first request, usually xgrammar, and dies of this.
        raise RuntimeError("EngineCore encountered an issue: items must be a boolean or an object")


def _lists_items(node):
    if isinstance(node, dict):
        data = ("const", "default", "enum", "examples")
        named = node.get("properties")
        inner = [v for k, v in node.items() if k not in (*data, "properties")]
        inner += named.values() if isinstance(named, dict) else []
        return isinstance(node.get("items"), list) or any(map(_lists_items, inner))
    return isinstance(node, list) and any(map(_lists_items, node))


def misread(given, values):
    """What is accepted, and then not done as it was asked."""
    faults = [
        f"{key} is read as {values[key]!r}"
        for key, value in given.items()
        if (key in _BOOLS and not isinstance(value, int))
        or (key in _INTS and isinstance(value, float) and value != values[key])
    ]
    if values["n"] > 1:
        faults.append("the choices of n get mixed up")
    if values["seed"] == -1:
        faults.append("a seed of -1 is no seed")
    if values["constraint"] and (values["ignore_eos"] or values["min_tokens"]):
        faults.append("the answer may go on past the end of its structure")
    return faults
