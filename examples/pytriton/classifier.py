"""A small text classifier: each word has a weight, and their sum decides."""

import re

import numpy as np


def probabilities(weights: dict[str, float], texts: np.ndarray) -> np.ndarray:
    """Bytes of shape [rows, 1] to probabilities of shape [rows, 2]: negative, positive."""
    rows = [re.findall(r"\w+", text.decode(errors="replace").lower()) for text in texts[:, 0]]
    scores = np.array([sum(weights.get(word, 0) for word in row) for row in rows])
    positive = (1 + np.tanh(scores / 2)) / 2
    return np.stack([1 - positive, positive], axis=1).astype(np.float32)
