"""Strict mode: refuses what NVIDIA's backend would refuse or get wrong, so a laptop shows it.

The request parameter `tritonup_strict` turns it on. NVIDIA's backend never reads that, as long as
the request has a `sampling_parameters` input.
"""

import json
from typing import Any

from .params import SPELLINGS, BadRequest, Sampling, bad_structure

SWITCH = "tritonup_strict"
ERROR_PREFIX = "Error generating stream: "
_BOOLEANS = ("ignore_eos", "include_stop_str_in_output", "skip_special_tokens")
_TOKEN_LISTS = ("stop_token_ids", "allowed_token_ids")
# The keywords of a schema that hold data, and those whose keys are names.
_DATA = ("const", "default", "enum", "examples")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")


def is_asked(parameters: str) -> bool:
    if SWITCH not in parameters:
        return False
    try:
        return json.loads(parameters).get(SWITCH) is True
    except ValueError:
        return False


def check(text: str, sampling: Sampling) -> None:
    """Takes `sampling_parameters`, and what the lenient reader made of it."""
    if not text:
        raise _refusal("needs a JSON object in sampling_parameters. Send {}")
    for key, value in json.loads(text).items():
        if fault := _fault(key, value):
            raise _refusal(fault)
    if sampling.n > 1:
        raise _refusal("mixes up the choices when n is above 1. Send one request for each")
    if sampling.seed == -1:
        raise _refusal("takes a seed of -1 for no seed. Send another")
    if sampling.logit_bias:
        raise _refusal("fails on logit_bias. Leave it out")
    if structure := sampling.structure:
        if sampling.ignore_eos or sampling.min_tokens:
            raise _refusal("may go past a structure's end. Leave out ignore_eos and min_tokens")
        if structure.kind == "json" and _lists_items(structure.text):
            raise bad_structure("`items` as a list can crash vLLM. Write `prefixItems`.")


def _fault(key: str, value: Any) -> str:
    if value is None:
        return f"fails on null, or takes it for false. Leave out {key[:100]}"
    if key in _BOOLEANS and isinstance(value, str):
        return f"takes any text for true. Send {key} as a JSON boolean"
    if key in _TOKEN_LISTS and not all(isinstance(token, int) for token in value):
        return f"needs JSON integers in {key}"
    if key == "allowed_token_ids" and not value:
        return f"fails on an empty {key}. Leave it out"
    if key in SPELLINGS and not isinstance(value, str):
        return f"needs {key} as a JSON string within the JSON. Encode it twice"
    return ""


def _lists_items(schema: str) -> bool:
    try:
        pending = [json.loads(schema)]
    except (ValueError, RecursionError):
        return False  # The compiler refuses it.
    while pending:
        node = pending.pop()
        if isinstance(node, list):
            pending += node
        elif isinstance(node, dict):
            if isinstance(node.get("items"), list):
                return True
            for key, value in node.items():
                if key not in _DATA:
                    pending += value.values() if key in _NAMED and type(value) is dict else [value]
    return False


def _refusal(fault: str) -> BadRequest:
    return BadRequest(f"NVIDIA's backend {fault}.")
