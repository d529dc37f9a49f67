"""Any other text model, through transformers' own code, in batches of like length."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .hardware import Hardware, Tensor
from .tokenizer import Tokens

_SAME = 0.02  # More than rounding moves an answer, as a share of its size.


class Padded:
    def __init__(self, model: Any, hardware: Hardware, pad: int, budget: int) -> None:
        hardware.speed_up(model)
        model.config.use_cache = False
        self._model, self._hardware, self._pad = model, hardware, pad
        self.padding = budget / 16

    def states(self, texts: Sequence[Tokens]) -> Tensor:
        """A row for each token."""
        inputs = self._inputs(texts)
        return self._model(**inputs)[0][inputs["attention_mask"].bool()]

    def first_states(self, texts: Sequence[Tokens]) -> Tensor:
        return self._model(**self._inputs(texts))[0][:, 0]

    def logits(self, texts: Sequence[Tokens]) -> Tensor:
        return self._model(**self._inputs(texts)).logits

    def try_padding(self, text: Tokens, length: int) -> None:
        """Some models' answers change with padding. Then only texts of one length share a pass."""
        with torch.inference_mode():
            alone = self._model(**self._inputs([text]))[0][0].float()
            padded = self._model(**self._inputs([text], length))[0][0].float()[: len(alone)]
        if (alone - padded).norm() > _SAME * alone.norm():
            self.padding = 0

    def _inputs(self, texts: Sequence[Tokens], length: int = 0) -> dict[str, Tensor]:
        table = np.zeros((3, len(texts), length or len(texts[-1].ids)), np.int64)
        table[0] = self._pad
        for row, text in enumerate(texts):
            table[0, row, : len(text.ids)] = text.ids
            table[1, row, : len(text.ids)] = 1
            table[2, row, : len(text.ids)] = text.types or 0
        ids, mask, types = self._hardware.tensor(table)
        typed = {} if texts[0].types is None else {"token_type_ids": types}
        return {"input_ids": ids, "attention_mask": mask, **typed}
