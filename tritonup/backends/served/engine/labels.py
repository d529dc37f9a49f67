"""A classifier's logits as probabilities and labels, by the rules of transformers' pipelines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .hardware import Tensor, to_rows


class Labels:
    def __init__(self, config: Any) -> None:
        names = [str(config.id2label[index]).encode() for index in range(config.num_labels)]
        self._names, self._problem = np.array(names, dtype=object), config.problem_type

    def probabilities(self, logits: Tensor) -> Any:
        logits = logits.float()
        if self._problem == "regression":
            return to_rows(logits)
        apart = self._problem == "multi_label_classification" or len(self._names) == 1
        return to_rows(logits.sigmoid() if apart else logits.softmax(-1))

    def outputs(self, results: Sequence[Any]) -> dict[str, Any]:
        probs = np.stack(results)
        return {"probs": probs, "label": self._names[probs.argmax(1), None]}
