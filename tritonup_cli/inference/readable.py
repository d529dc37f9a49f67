"""An answer as a person reads it on a terminal. A pipe and `--json` get every number."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritonup.client.base import Tensors
from tritonup.client.values import to_json

_MOST_NUMBERS = 64
_FIRST_NUMBERS = 4
_LIKELIEST = 5


def readable(tensors: Tensors, labels: Callable[[str], Sequence[str]]) -> Iterator[str]:
    """`labels` gives the names of an output's places, if it has any."""
    for name, array in tensors.items():
        one_row = array.dtype.kind == "f" and array.ndim > 0 and array.size == array.shape[-1] > 1
        if one_row and _fit(names := labels(name), array.ravel(), tensors.get("label")):
            yield from _likeliest(name, array.ravel(), names)
        elif array.dtype.kind in "fiub" and array.size > _MOST_NUMBERS:
            yield f"{name}: {_beginning(array)}"
        else:
            yield f"{name}: {json.dumps(to_json({name: array})[name], ensure_ascii=False)}"


def _fit(names: Sequence[str], values: NDArray[Any], label: NDArray[Any] | None) -> bool:
    """The names are from this computer, and the server may have an older model."""
    if len(names) != len(values):
        return False
    return label is None or to_json({"": label.ravel()})[""] == [names[int(values.argmax())]]


def _likeliest(name: str, values: NDArray[Any], names: Sequence[str]) -> Iterator[str]:
    cut = f" the highest {_LIKELIEST} of {len(values):,}" if len(values) > _LIKELIEST else ""
    yield f"{name}:{cut}"
    for place in np.argsort(-values, kind="stable")[:_LIKELIEST]:
        yield f"  {values[place]:.4f}  {names[place]}"


def _beginning(array: NDArray[Any]) -> str:
    form = ".4g" if array.dtype.kind == "f" else ""
    first = ", ".join(format(number, form) for number in array.ravel()[:_FIRST_NUMBERS].tolist())
    shape = " x ".join(map(str, array.shape))
    return f"{'[' * array.ndim}{first}, ...{']' * array.ndim}  ({shape} numbers; --json prints all)"
