"""The tasks that read text: embedding, reranking and classification."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from .bert import Bert, is_bert
from .checkpoint import Checkpoint
from .hardware import to_rows
from .labels import Labels
from .padded import Padded
from .pipeline import BadInput, Item, Row
from .pooling import load_step, pool
from .settings import CPU_BATCH_TOKENS, GPU_BATCH_TOKENS
from .stages import unsupported
from .tokenizer import Tokenizer, Tokens, decoded

_BYTES_A_TOKEN = 4
_ENCODER_HALVES = ("t5", "mt5", "umt5")


class _TextTask:
    def __init__(self, checkpoint: Checkpoint, kind: Any) -> None:
        self._hardware, self._stages = checkpoint.hardware, checkpoint.stages
        usual = GPU_BATCH_TOKENS if self._hardware.is_gpu else CPU_BATCH_TOKENS
        self.budget = checkpoint.settings.max_batch_tokens or usual
        self.chunk_bytes = max(self.budget, GPU_BATCH_TOKENS) * _BYTES_A_TOKEN
        self._tokenizer = Tokenizer(checkpoint)
        like_a_chat = self._tokenizer.has_chat_template and not self._stages.listed
        if like_a_chat and checkpoint.settings.task != "text-classification":
            raise unsupported("it reads its texts through a chat template")
        model = checkpoint.model(kind)
        self._vocabulary = getattr(checkpoint.config, "vocab_size", None) or float("inf")
        self.network: Bert | Padded
        if is_bert(model):
            self.network = Bert(model, self._hardware)
        else:
            self.network = Padded(model, self._hardware, self._tokenizer.pad, self.budget)
            (sample,) = self._tokenizer.texts(["A short text."])
            self.network.try_padding(sample, min(4 * len(sample.ids), self._tokenizer.limit))
        self.padding = self.network.padding

    def _item(self, text: Tokens) -> Item:
        if len(text.ids) <= text.unpooled:
            raise BadInput("The text is empty, and this model needs at least one token.")
        # On a GPU, an index past its table would end every later call too.
        if max(text.ids) >= self._vocabulary:
            raise BadInput("The text holds a token that the tokenizer has and the model lacks.")
        return Item(text, len(text.ids))

    def _prompt(self, parameters: Mapping[str, Any]) -> str:
        prompts, name = self._stages.prompts, parameters.get("prompt_name")
        if name is None:
            return self._stages.default_prompt
        if name not in prompts:
            known = ", ".join(sorted(prompts))
            raise BadInput(f"The model has no prompt {str(name)[:80]!r}. Choose from {known}.")
        return prompts[name]


class Embedding(_TextTask):
    def __init__(self, checkpoint: Checkpoint) -> None:
        halved = checkpoint.config.model_type in _ENCODER_HALVES
        kind = transformers.AutoModelForTextEncoding if halved else transformers.AutoModel
        super().__init__(checkpoint, kind)
        self._steps = [load_step(step, checkpoint) for step in self._stages.steps]
        left_out = () if self._stages.pools_prompt else filter(None, self._stages.prompts.values())
        self._unpooled = {prompt: self._tokenizer.prompt_length(prompt) for prompt in left_out}

    def prepare(self, rows: Sequence[Row]) -> list[Item]:
        prompts = [self._prompt(row.parameters) for row in rows]
        given = zip(prompts, rows, strict=True)
        texts = self._tokenizer.texts([p + decoded(row.values[0], "text") for p, row in given])
        if self._unpooled:
            counts = (self._unpooled.get(prompt, 0) for prompt in prompts)
            texts = [text._replace(unpooled=n) for text, n in zip(texts, counts, strict=True)]
        return list(map(self._item, texts))

    def compute(self, items: Sequence[Item]) -> Any:
        texts, modes = [item.value for item in items], self._stages.pooling
        if modes == ("cls",) and not self._unpooled:
            vectors = self.network.first_states(texts).float()
        else:
            states = self.network.states(texts).float()
            vectors = torch.cat([pool(states, texts, mode, self._hardware) for mode in modes], 1)
        for step in self._steps:
            vectors = step(vectors)
        return to_rows(vectors[:, : self._stages.dimensions])

    def outputs(self, results: Sequence[Any]) -> dict[str, Any]:
        return {"embedding": np.stack(results)}


class Reranking(_TextTask):
    def __init__(self, checkpoint: Checkpoint) -> None:
        if (count := checkpoint.config.num_labels) != 1:
            raise ValueError(
                f"A reranker gives one score, and {checkpoint.settings.model} gives {count}. "
                "Correct `task` or `model` in model.json."
            )
        super().__init__(checkpoint, transformers.AutoModelForSequenceClassification)
        self._activation = getattr(torch.nn, self._stages.score_activation)()

    def prepare(self, rows: Sequence[Row]) -> list[Item]:
        pairs = [
            (self._prompt(parameters) + decoded(query, "query"), decoded(document, "document"))
            for (query, document), parameters in rows
        ]
        return list(map(self._item, self._tokenizer.pairs(pairs)))

    def compute(self, items: Sequence[Item]) -> Any:
        logits = self.network.logits([item.value for item in items])
        return to_rows(self._activation(logits.float()))

    def outputs(self, results: Sequence[Any]) -> dict[str, Any]:
        return {"score": np.stack(results)}


class TextClassification(_TextTask):
    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint, transformers.AutoModelForSequenceClassification)
        self._labels = Labels(checkpoint.config)

    def prepare(self, rows: Sequence[Row]) -> list[Item]:
        texts = self._tokenizer.texts([decoded(row.values[0], "text") for row in rows])
        return list(map(self._item, texts))

    def compute(self, items: Sequence[Item]) -> Any:
        return self._labels.probabilities(self.network.logits([item.value for item in items]))

    def outputs(self, results: Sequence[Any]) -> dict[str, Any]:
        return self._labels.outputs(results)
