"""BERT's tokenizer, remembering the tokens of each word. Rust takes far longer to find them anew.

On a GPU, tokenizing a text would otherwise cost several times what the model does.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from tokenizers import models, normalizers, pre_tokenizers

_MOST_KEPT = 2**21  # In characters: about 130,000 words, in 30 MB.
_ENTRY = 8  # What keeping a word costs beside its characters.


def reads_word_by_word(rust: Any) -> bool:
    """Whether a word's tokens never depend on what lies beyond the spaces around it."""
    added = rust.get_added_tokens_decoder().values()
    return (
        type(rust.normalizer) is normalizers.BertNormalizer
        and type(rust.pre_tokenizer) is pre_tokenizers.BertPreTokenizer
        and type(rust.model) is models.WordPiece
        and all(re.fullmatch("[!-~]+", token.content) for token in added)
    )


class Words:
    """Threads may share it."""

    def __init__(self, rust: Any) -> None:
        self._rust = rust
        self._known: dict[str, tuple[int, ...]] = {}
        self._kept = 0

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Each text's tokens, without the special ones."""
        if self._kept > _MOST_KEPT:
            self._known, self._kept = {}, 0  # A new one, since another thread may be reading.
        known = self._known
        split = [text.replace("\n", " ").split(" ") for text in texts]
        if new := list(set(chain.from_iterable(split)).difference(known)):
            found = self._rust.encode_batch_fast(new, add_special_tokens=False)
            known.update(zip(new, [tuple(each.ids) for each in found], strict=True))
            self._kept += sum(map(len, new)) + _ENTRY * len(new)
        return [list(chain.from_iterable(map(known.__getitem__, words))) for words in split]


class Frame:
    """The special tokens that go around a text or a pair."""

    def __init__(self, sample: Any) -> None:
        """`sample` is Rust's encoding of texts of one token each."""
        self._parts = list(zip(sample.sequence_ids, sample.ids, sample.type_ids, strict=True))
        self.special = sum(text is None for text, _, _ in self._parts)

    def around(self, texts: Sequence[list[int]]) -> tuple[list[int], list[int]]:
        """The ids, and their types."""
        ids: list[int] = []
        types: list[int] = []
        for text, token, kind in self._parts:
            part = [token] if text is None else texts[text]
            ids += part
            types += [kind] * len(part)
        return ids, types
