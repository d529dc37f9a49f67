"""BERT's tokenizer without its normalizer, which takes a third of its time.

On plain English, all that the normalizer does is to lower the case, and Python does that for less.
"""

import copy
import re
from collections.abc import Sequence
from typing import Any

from tokenizers import normalizers, pre_tokenizers

# Beside ASCII, the normalizer leaves curly quotes, dashes and the ellipsis alone.
_NOT_PLAIN = re.compile("[^ -~\t\n\r\u2018\u2019\u201c\u201d\u2013\u2014\u2026]")
_MOST_ADDED = 32  # Each text is searched for each of them.


def is_berts(rust: Any) -> bool:
    added = rust.get_added_tokens_decoder().values()
    return (
        type(rust.normalizer) is normalizers.BertNormalizer
        and type(rust.pre_tokenizer) is pre_tokenizers.BertPreTokenizer
        and len(added) <= _MOST_ADDED
        and all(re.fullmatch("[!-~]+", token.content) for token in added)
    )


class PlainTexts:
    def __init__(self, rust: Any, *, lower: bool) -> None:
        self._whole, self._bare = rust, copy.deepcopy(rust)
        self._bare.normalizer = None
        self._case = str.lower if lower or rust.normalizer.lowercase else str
        self._added = [token.content.lower() for token in rust.get_added_tokens_decoder().values()]

    def encode_batch_fast(self, inputs: Sequence[Any]) -> list[Any]:
        """What Rust's method of that name gives, for texts or for pairs."""
        plain = list(map(self._as_plain, inputs))
        others = [given for given, one in zip(inputs, plain, strict=True) if one is None]
        quick = iter(self._bare.encode_batch_fast([one for one in plain if one is not None]))
        usual = iter(self._whole.encode_batch_fast(others))
        return [next(usual if one is None else quick) for one in plain]

    def _as_plain(self, given: Any) -> Any:
        if not isinstance(given, str):
            pair = tuple(map(self._as_plain, given))
            return None if None in pair else pair
        if _NOT_PLAIN.search(given) or any(map(given.lower().__contains__, self._added)):
            return None
        return self._case(given)
