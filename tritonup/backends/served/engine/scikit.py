"""The task `scikit-learn`: a saved estimator or pipeline as a function from arrays to arrays."""

import importlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import joblib
import numpy as np
import sklearn
from numpy.typing import NDArray

from ..batching import Model, Tensors
from ..config import Config

METHODS = ("predict", "predict_proba")
_NUMBERS = {"TYPE_BOOL": "bool", "TYPE_FP32": "float32", "TYPE_FP64": "float64"}


def load(path: Path, config: Config, device: str) -> Model:
    """scikit-learn runs on the CPU, whatever the `device`."""
    return Estimator(read(path), config)


def read(path: Path) -> Any:
    """This runs whatever code the file names."""
    with warnings.catch_warnings(record=True) as heard, _reading_numpy_2():
        warnings.simplefilter("always")
        try:
            estimator = _read_skops(path) if path.suffix == ".skops" else joblib.load(path)
        except ModuleNotFoundError as error:
            raise ValueError(
                f"{path.name} needs the module `{error.name}`. Add its package to the model's "
                "requirements.txt."
            ) from None
    # scikit-learn only warns, and may then give other answers.
    for warning in heard:
        saved = getattr(warning.message, "original_sklearn_version", None)
        if saved and saved.split(".")[:2] != sklearn.__version__.split(".")[:2]:
            raise ValueError(
                f"{path.name} was saved by scikit-learn {saved}, and this is "
                f"{sklearn.__version__}. Write `scikit-learn=={saved}` in requirements.txt."
            )
    return estimator


def _read_skops(path: Path) -> Any:
    from skops import io

    # A model's folder is trusted already: it could as well hold a model.py.
    return io.load(path, trusted=io.get_untrusted_types(file=path))


@contextmanager
def _reading_numpy_2() -> Iterator[None]:
    """Let NumPy 1 read NumPy 2's pickles, which name other modules and save generators anew."""
    if not np.__version__.startswith("1."):
        yield
        return
    for name in ("", ".multiarray", ".numeric", ".umath", "._multiarray_umath", ".fromnumeric"):
        with suppress(ImportError):
            importlib.import_module(f"numpy._core{name}")
        sys.modules.setdefault(f"numpy._core{name}", importlib.import_module(f"numpy.core{name}"))
    makers = importlib.import_module("numpy.random._pickle")
    old = dict(vars(makers))

    def set_state(bits: Any, state: Any) -> None:
        bits.state = state[0] if isinstance(state, tuple) else state

    def make_bits(kind: Any = "MT19937") -> Any:
        if not isinstance(kind, type):
            return old["__bit_generator_ctor"](kind)
        return type(kind.__name__, (kind,), {"__setstate__": set_state})()

    def maker(name: str, kind: type) -> Any:
        return lambda *given: old[name](*given) if isinstance(given[0], str) else kind(given[0])

    with patch.multiple(
        makers,
        __bit_generator_ctor=make_bits,
        __generator_ctor=maker("__generator_ctor", np.random.Generator),
        __randomstate_ctor=maker("__randomstate_ctor", np.random.RandomState),
    ):
        yield


class Estimator:
    """One input is the whole table, or the texts. Otherwise each input is a column."""

    def __init__(self, estimator: Any, config: Config) -> None:
        self._estimator = estimator
        self._inputs = [tensor["name"] for tensor in config["input"]]
        self._types = {tensor["name"]: tensor["data_type"] for tensor in config["output"]}
        self._columns = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
        self._by_name = set(self._inputs) <= set(self._columns)
        if self._columns and not self._by_name and len(self._inputs) > 1:
            raise ValueError(
                f"config.pbtxt has the inputs {self._inputs}, and the model has the columns "
                f"{self._columns}. Make them agree, or add the file again with `tritonup add`."
            )
        for name in self._types:
            if name not in METHODS or not hasattr(estimator, name):
                raise ValueError(f"The model has no `{name}`. Remove that output from the config.")

    def __call__(self, inputs: Tensors, wanted: list[str]) -> Tensors:
        return {
            name: _typed(name, result, self._types[name])
            for name, result in self.call(inputs, wanted).items()
        }

    def call(self, inputs: Tensors, methods: Sequence[str]) -> Tensors:
        """Each method's result, with a row for each row of the inputs."""
        table = self._table({name: _decoded(array) for name, array in inputs.items()})
        # An estimator's `n_jobs` would otherwise start processes, which cost more than a batch.
        with joblib.parallel_backend("threading"):
            return {name: _rows(getattr(self._estimator, name)(table)) for name in methods}

    def _table(self, inputs: Tensors) -> Any:
        if not inputs:
            raise ValueError(f"The request has no input. Send at least one of {self._inputs}.")
        first = next(iter(inputs.values()))
        if len(self._inputs) == 1 and not self._by_name:
            if self._columns:
                return _frame(first, self._columns)
            texts = first.dtype == object and not hasattr(self._estimator, "n_features_in_")
            return first.ravel().tolist() if texts else first
        # An optional input that is left out is a missing value, for the pipeline to fill in.
        missing = np.full(len(first), np.nan)
        columns = {n: inputs[n].ravel() if n in inputs else missing for n in self._inputs}
        if not self._by_name:
            return np.column_stack([column.astype(object) for column in columns.values()])
        return _frame(columns, [name for name in self._columns if name in columns])


def _frame(data: Any, columns: list[str]) -> Any:
    import pandas

    return pandas.DataFrame(data, columns=columns)


def _decoded(array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype != object:
        return array
    return np.array([item.decode() for item in array.flat], dtype=object).reshape(array.shape)


def _rows(result: Any) -> NDArray[Any]:
    if isinstance(result, list) and np.ndim(result[0]) == 2:
        result = np.hstack(result)  # The probabilities of several targets, side by side.
    array = np.asarray(result.toarray() if hasattr(result, "toarray") else result)
    if array.dtype == object and not isinstance(array.flat[0], str):
        array = np.array(array.tolist())
    return array.reshape(len(array), -1)


def _typed(name: str, array: NDArray[Any], data_type: str) -> NDArray[Any]:
    if data_type == "TYPE_STRING":
        texts = [item if isinstance(item, bytes) else str(item).encode() for item in array.flat]
        return np.array(texts, dtype=object).reshape(array.shape)
    wanted = np.dtype(_NUMBERS.get(data_type, data_type.removeprefix("TYPE_").lower()))
    if not np.can_cast(array.dtype, wanted, "same_kind"):
        raise TypeError(f"`{name}` gave {array.dtype}, and config.pbtxt says {data_type}.")
    return np.ascontiguousarray(array, dtype=wanted)
