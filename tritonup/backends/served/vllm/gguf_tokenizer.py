"""The tokenizer that a GGUF header describes.

transformers' own converter gives other tokens than llama.cpp: it spells out control tokens that are
not ASCII, such as those of DeepSeek-R1's distillations, and merges Llama 3's words the wrong way.
"""

from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from tokenizers.processors import TemplateProcessing

from .gguf_header import Header

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
_SPACE = "\u2581"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _SIGNS = r"[^\r\n\p{L}\p{N}]?", r" ?[^\s\p{L}\p{N}]+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|" + _LEAD + r"\p{L}+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED_WORDS = f"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*"
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+|" + _SIGNS + r"|\s+(?!\S)|\s+"
# By `tokenizer.ggml.pre`, what cuts a text into the pieces within which tokens merge.
_SPLITS = {
    "smollm": [r"\p{N}", _GPT_2],
    "llama-bpe": [rf"{_WORDS}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "qwen2": [rf"{_WORDS}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"],
    "tekken": [rf"{_CASED_WORDS}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"],
}
_SAME = {"llama3": "llama-bpe", "llama-v3": "llama-bpe", "deepseek-r1-qwen": "qwen2"}


def knows(header: Header) -> bool:
    kind = header.text("tokenizer.ggml.model")
    return kind == "llama" or (kind == "gpt2" and _rule(header) in _SPLITS)


def build(header: Header) -> Any:
    """A `tokenizers.Tokenizer`. A damaged vocabulary raises whatever that library does."""
    tokens = header.tokens
    ids = {token: number for number, token in enumerate(tokens)}
    of_pieces = header.text("tokenizer.ggml.model") == "llama"
    tokenizer = (_sentencepiece if of_pieces else _byte_level)(header, ids)
    tokenizer.add_tokens(
        [
            AddedToken(token, normalized=False, special=kind != _USER_DEFINED)
            for token, kind in zip(tokens, _kinds(header), strict=True)
            if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
        ]
    )
    if header.adds_bos and (bos := header.token("bos")):
        tokenizer.post_processor = TemplateProcessing(
            single="bos $A", special_tokens=[{"id": "bos", "ids": [ids[bos]], "tokens": [bos]}]
        )
    return tokenizer


def _rule(header: Header) -> str:
    name = header.text("tokenizer.ggml.pre")
    return _SAME.get(name, name)


def _kinds(header: Header) -> list[int]:
    named = {header.token(role) for role in ("bos", "eos", "unknown")}
    given: list[int] = header.get("tokenizer.ggml.token_type", [])
    return given or [_CONTROL * (token in named) for token in header.tokens]


def _byte_level(header: Header, ids: dict[str, int]) -> Any:
    rule = _rule(header)
    merges = [tuple(merge.split(" ")) for merge in header.values["tokenizer.ggml.merges"]]
    # These two take a piece that is a token whole, even if no merge leads to it.
    tokenizer = Tokenizer(BPE(ids, merges, ignore_merges=rule in ("llama-bpe", "tekken")))
    if rule == "qwen2":
        tokenizer.normalizer = normalizers.NFC()
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in _SPLITS[rule]]
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _sentencepiece(header: Header, ids: dict[str, int]) -> Any:
    """The file has no merges: any two tokens that make a third do, the best score first."""
    scores = header.values["tokenizer.ggml.scores"]
    merges = [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=lambda token: -scores[ids[token]])
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]
    tokenizer = Tokenizer(BPE(ids, merges, unk_token=header.token("unknown"), byte_fallback=True))
    writing: list[Any] = [normalizers.Replace(" ", _SPACE)]
    reading = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if header.get("tokenizer.ggml.add_space_prefix", True):
        writing.append(normalizers.Prepend(_SPACE))
        reading.append(decoders.Strip(" ", left=1))
    tokenizer.normalizer = normalizers.Sequence(writing)
    tokenizer.decoder = decoders.Sequence(reading)
    return tokenizer
