"""What NVIDIA's backend does with each `sampling_parameters`."""

import json

SOUND = "sound"
FAILS = "fails"
MISREAD = "misread"  # It answers, but not as it was asked to.


def _structure(**structure):
    """`STRUCTURE` stands for the release's own spelling."""
    return {"STRUCTURE": json.dumps(structure)}


_CHOICE = _structure(choice=["yes", "no"])
_PAIR = [{"type": "integer"}, {"type": "null"}]

# A verdict, the parameters, and words that the error has in both.
CASES = [
    (SOUND, {}, ""),
    (SOUND, {"temperature": 0, "top_p": 0.5, "top_k": -1, "min_p": 0.1, "n": 1}, ""),
    (SOUND, {"temperature": "0.5", "max_tokens": "2"}, ""),
    (SOUND, {"presence_penalty": -2, "frequency_penalty": 2, "repetition_penalty": 1.1}, ""),
    (SOUND, {"seed": -(2**63), "logprobs": 20}, ""),
    (SOUND, {"seed": 2**64 - 1, "logprobs": 0}, ""),
    (SOUND, {"stop": "x", "include_stop_str_in_output": False, "stop_token_ids": [5]}, ""),
    (SOUND, {"stop": [], "logit_bias": {}, "skip_special_tokens": False}, ""),
    (SOUND, {"ignore_eos": True, "min_tokens": 2}, ""),
    (SOUND, _CHOICE, ""),
    (SOUND, _structure(json_object=True, disable_any_whitespace=True), ""),
    (SOUND, _structure(regex="[0-9]+"), ""),
    (SOUND, _structure(json=json.dumps({"type": "array", "prefixItems": _PAIR})), ""),
    (SOUND, _structure(json={"properties": {"items": {"default": {"items": []}}}}), ""),
    *((FAILS, {key: None}, "") for key in ("max_tokens", "seed", "logprobs", "temperature")),
    (FAILS, {"top_logprobs": 2}, ""),
    (FAILS, {"tritonup_strict": True}, ""),
    (FAILS, {"temperature": -1}, ""),
    (FAILS, {"top_p": 0}, ""),
    (FAILS, {"max_tokens": 0}, ""),
    (FAILS, {"min_tokens": 3}, ""),
    (FAILS, {"frequency_penalty": 2.1}, ""),
    (FAILS, {"seed": 2**64}, ""),
    (FAILS, {"logprobs": 21}, "20"),
    (FAILS, {"stop": [""]}, ""),
    (FAILS, {"stop_token_ids": ["5"]}, ""),
    (FAILS, {"allowed_token_ids": []}, "allowed_token_ids"),
    (FAILS, {"logit_bias": {"65": 1}}, ""),
    (FAILS, {"n": 2, "temperature": 0}, ""),
    (FAILS, {"STRUCTURE": {"choice": ["yes"]}}, ""),
    (FAILS, {"STRUCTURE": None}, ""),
    (FAILS, dict.fromkeys(("guided_decoding", "structured_outputs"), _CHOICE["STRUCTURE"]), ""),
    (FAILS, _structure(), ""),
    (FAILS, _structure(choice=["yes"], regex="no"), ""),
    (FAILS, _structure(choice=[]), ""),
    (FAILS, _structure(choice=[1, 2]), ""),
    (FAILS, _structure(json_object=False), ""),
    (FAILS, _structure(json={"type": "array", "uniqueItems": True}), "Grammar error: "),
    (FAILS, _structure(regex="("), "Grammar error: "),
    (FAILS, _structure(json={"properties": {"enum": {"type": "array", "items": _PAIR}}}), "items"),
    (MISREAD, {"n": 2}, ""),
    (MISREAD, {"seed": -1}, ""),
    (MISREAD, {"ignore_eos": "false"}, ""),
    (MISREAD, {"skip_special_tokens": None}, ""),
    (MISREAD, {"max_tokens": 1.5}, ""),
    (MISREAD, _CHOICE | {"ignore_eos": True}, ""),
    (MISREAD, _CHOICE | {"min_tokens": 1}, ""),
]
