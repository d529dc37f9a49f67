"""Small vocabularies of each kind. Each has a text, and the tokens that llama.cpp makes of it."""

# A byte-level vocabulary writes a space and a line's end as these.
SPACE, LINE = "Ġ", "Ċ"
# With the full-width bars of DeepSeek's control tokens.
BEGIN, USER = "<\uff5cbegin\uff5c>", "<\uff5cUser\uff5c>"
MERGES = ["3 4", "1 2", "12 3", "a B", "b c", "a b", f". {LINE}", f"{SPACE} {SPACE}"]
TEXT = f"{USER}1234 aB.\nabc<think>  1"


def byte_level(rule):
    plain = [*"1234aBbc.", SPACE, LINE, *(merge.replace(" ", "") for merge in MERGES), "abc"]
    values = {"model": "gpt2", "pre": rule, "merges": MERGES, "add_bos_token": True}
    return values | {
        "tokens": [BEGIN, USER, "<think>", *plain],
        "token_type": [3, 3, 4] + [1] * len(plain),
        "bos_token_id": 0,
        "eos_token_id": 1,
    }


def pieces(**more):
    """The scores do not follow the order, and "é" is only there as bytes."""
    scores = {"▁": -9.0, "a": -9.0, "b": -9.0, "c": -9.0, "ab": -3.0, "bc": -1.0, "▁a": -2.0}
    spelt = ["<0x0A>", "<0xC3>", "<0xA9>"]
    return more | {
        "model": "llama",
        "tokens": ["<unk>", "<s>", "</s>", *spelt, *scores],
        "token_type": [2, 3, 3, 6, 6, 6] + [1] * len(scores),
        "scores": [0.0] * 6 + list(scores.values()),
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


START = f"{BEGIN} {USER}"
CASES = {
    "llama-bpe": (byte_level("llama-bpe"), TEXT, f"{START} 123 4 Ġ aB .Ċ abc <think> Ġ Ġ 1"),
    "r1": (byte_level("deepseek-r1-qwen"), TEXT, f"{START} 1 2 3 4 Ġ aB .Ċ a bc <think> Ġ Ġ 1"),
    "tekken": (byte_level("tekken"), TEXT, f"{START} 1 2 3 4 Ġ a B .Ċ abc <think> Ġ Ġ 1"),
    "smollm": (byte_level("smollm"), TEXT, f"{START} 1 2 3 4 Ġ aB . Ċ a bc <think> ĠĠ 1"),
    "other": (byte_level("gpt-2") | {"add_bos_token": False}, "1234.\n", "12 34 . Ċ"),
    "pieces": (pieces(), "abc cabé", "<s> ▁a bc ▁ c ab <0xC3> <0xA9>"),
    "no-prefix": (pieces(add_space_prefix=False), "abc</s>c a", "<s> a bc </s> c ▁a"),
}
