"""Count tokens with a model's own tokenizer, without holding up the other requests."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

_QUICK_CHARACTERS = 4096  # About a millisecond. Less is not worth the change of thread.
_CHARACTERS_A_TOKEN = 8  # Twice that of prose.


class Counter:
    def __init__(self, tokenizer: Any) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        self._tokenizer = tokenizer

    @staticmethod
    def of_file(path: Path | None) -> "Counter | None":
        """`None` without a `tokenizer.json` that this version of the library can read."""
        try:
            return Counter(Tokenizer.from_file(str(path))) if path else None
        except Exception:  # The library raises nothing narrower.
            return None

    def added(self, *, pair: bool) -> int:
        """How many special tokens it puts around a text, or around two."""
        return int(self._tokenizer.num_special_tokens_to_add(pair))

    async def count(self, texts: Sequence[str], limit: int | None) -> list[int]:
        """With the special tokens. A count above `limit` may be less than the text's own."""
        if sum(map(len, texts)) <= _QUICK_CHARACTERS:
            return self._whole(texts)
        return await asyncio.to_thread(self._up_to, texts, limit)

    async def cut(self, texts: Sequence[str], tokens: int) -> list[str]:
        """Each text's first `tokens` tokens."""

        def start(text: str) -> str:
            text = text[: tokens * _CHARACTERS_A_TOKEN**2]
            # The batch form is the one that frees the GIL.
            spans = self._tokenizer.encode_batch([text], add_special_tokens=False)[0].offsets
            return text if len(spans) <= tokens else text[: spans[tokens - 1][1]]

        return await asyncio.to_thread(lambda: list(map(start, texts)))

    def _whole(self, texts: Sequence[str]) -> list[int]:
        return list(map(len, self._tokenizer.encode_batch_fast(texts)))

    def _up_to(self, texts: Sequence[str], limit: int | None) -> list[int]:
        """The start of a text that is far too long is enough to tell."""
        if limit is None:
            return self._whole(texts)
        size = limit * _CHARACTERS_A_TOKEN
        counts = self._whole([text[:size] for text in texts])
        for place, text in enumerate(texts):
            read = size
            while counts[place] <= limit and read < len(text):
                read *= 2
                (counts[place],) = self._whole([text[:read]])
        return counts
