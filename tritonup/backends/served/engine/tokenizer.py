"""Texts to token ids, within the model's length limit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import transformers
from tokenizers import normalizers

from .checkpoint import Checkpoint
from .pipeline import BadInput
from .plain_texts import PlainTexts, is_berts
from .stages import OFFSET_POSITIONS

MOST_CHARACTERS = 1_000_000
_CHARACTERS_A_TOKEN = 10  # Over twice that of prose.
_NO_LIMIT = 10**9  # A tokenizer that has none says 1e30.


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int] | None = None
    """Which text of a pair each token is from, for the models that ask."""
    unpooled: int = 0
    """How many of the first tokens are a prompt that the embedding leaves out."""


class Tokenizer:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._own = own = checkpoint.load(transformers.AutoTokenizer)
        self.limit = _length_limit(checkpoint, own.model_max_length)
        pads = (getattr(checkpoint.config, "pad_token_id", None), own.pad_token_id, 0)
        self.pad: int = next(pad for pad in pads if pad is not None and pad >= 0)
        self.has_chat_template = bool(own.chat_template)
        self._typed = "token_type_ids" in own.model_input_names
        self._lower = checkpoint.stages.lower_case
        # Rust's tokenizer is called directly: it frees the GIL, and threads may share it.
        self._rust = own.backend_tokenizer if own.is_fast else None
        self._encoder: Any = self._rust
        if self._rust:
            self._rust.no_padding()
            self._rust.enable_truncation(self.limit, direction=own.truncation_side)
            if is_berts(self._rust):
                self._encoder = PlainTexts(self._rust, lower=self._lower)
            if self._lower:
                steps = [normalizers.Lowercase(), self._rust.normalizer]
                self._rust.normalizer = normalizers.Sequence([s for s in steps if s is not None])

    def texts(self, texts: Sequence[str]) -> list[Tokens]:
        """Most of a long text is cut off anyway, so first try whether its start is enough."""
        starts = list(map(self._start, texts))
        found = self._encode(starts)
        for place, (text, start) in enumerate(zip(texts, starts, strict=True)):
            if len(start) < len(text) and len(found[place].ids) < self.limit:
                (found[place],) = self._encode([text[:MOST_CHARACTERS]])
        return found

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> list[Tokens]:
        cut = [(a[:MOST_CHARACTERS], b[:MOST_CHARACTERS]) for a, b in pairs]
        long = [self._rust is not None and min(map(len, pair)) > self.limit for pair in cut]
        usual = iter(self._encode([pair for pair, both in zip(cut, long, strict=True) if not both]))
        return [
            self._encode_apart(pair) if both else next(usual)
            for pair, both in zip(cut, long, strict=True)
        ]

    def prompt_length(self, prompt: str) -> int:
        """In tokens, with the special ones before it and not the one after it."""
        ids = self._encode([prompt])[0].ids
        return len(ids) - (ids[-1] in self._own.all_special_ids)

    def _start(self, text: str) -> str:
        enough = min(self.limit * _CHARACTERS_A_TOKEN, MOST_CHARACTERS)
        if self._own.truncation_side == "left":
            return text[-MOST_CHARACTERS:]
        return text if len(text) <= enough else text[:enough].rpartition(" ")[0].rstrip()

    def _encode(self, inputs: Sequence[Any]) -> list[Tokens]:
        if self._rust is None:
            return [self._encode_in_python(each) for each in inputs]
        return list(map(self._tokens, self._encoder.encode_batch_fast(inputs)))

    def _encode_apart(self, pair: tuple[str, str]) -> Tokens:
        """Rust would join each cut-off piece of one text to each of the other: gigabytes."""
        rust: Any = self._rust
        first, second = halves = rust.encode_batch_fast(pair, add_special_tokens=False)
        lengths = [len(half) + sum(map(len, half.overflowing)) for half in halves]
        if lengths[0] > lengths[1] >= self.limit:  # The longer text gets an odd token.
            second.truncate(self.limit - 1, direction=self._own.truncation_side)
        return self._tokens(rust.post_process(first, second))

    def _tokens(self, encoding: Any) -> Tokens:
        return Tokens(encoding.ids, encoding.type_ids if self._typed else None)

    def _encode_in_python(self, given: str | tuple[str, str]) -> Tokens:
        texts: tuple[str, ...] = (given,) if isinstance(given, str) else given
        texts = tuple(text.lower() for text in texts) if self._lower else texts
        found = self._own(*texts, truncation=True, max_length=self.limit)
        return Tokens(found["input_ids"], found.get("token_type_ids"))


def decoded(raw: bytes, name: str) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError as error:
        message = f"{name} is not UTF-8 ({error}). Encode it as UTF-8 and send it again."
        raise BadInput(message) from None


def _length_limit(checkpoint: Checkpoint, tokenizer_limit: int) -> int:
    config, asked = checkpoint.config, checkpoint.settings.max_length
    positions: int = getattr(config, "max_position_embeddings", None) or -1
    if positions > 0 and config.model_type in OFFSET_POSITIONS:
        positions -= config.pad_token_id + 1
    most = positions if positions > 0 else _NO_LIMIT
    if asked and asked > most:
        raise ValueError(
            f"max_length is {asked}, but {checkpoint.settings.model} reads at most {most} tokens. "
            "Lower it in model.json."
        )
    return asked or min(checkpoint.stages.max_length or tokenizer_limit, most)
