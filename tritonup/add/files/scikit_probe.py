"""Loads a scikit-learn file, and finds a row that it accepts. It answers `question.json`.

It is a script for a Python that has the model's packages, and calls the model as the server will.
"""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import NotFittedError

from tritonup.backends.served.engine.scikit import METHODS, Estimator, read

_STRING, _DOUBLE = "TYPE_STRING", "TYPE_FP64"
_KINDS = {"b": "TYPE_BOOL", "i": "TYPE_INT64", "u": "TYPE_INT64", "f": _DOUBLE}
_DTYPES = {_STRING: "O", "TYPE_BOOL": "?", "TYPE_FP16": "f2", "TYPE_FP32": "f4", _DOUBLE: "f8"}
# With more columns of plain numbers, one tensor is both faster and easier to send.
_MOST_NAMED = 100
# skops asks about these, though they hold only data.
_DATA = {
    "numpy.dtype",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.tree._tree.Tree",
}
_WRAPPED = ("best_estimator_", "regressor_", "estimators_", "calibrated_classifiers_")
_OWN_MODEL = "load it in a Python model: `tritonup add --python NAME`."


class Refusal(Exception):
    pass


@dataclass
class Column:
    name: str
    example: Any = 1.0
    data_type: str = _DOUBLE
    imputed: bool = False
    used: bool = False
    settled: bool = False
    """Whether a step has shown its values, which a later guess must not replace."""

    def holds(self, example: Any, *, settled: bool) -> None:
        if not self.settled:
            value = example.item() if isinstance(example, np.generic) else example
            self.data_type = _KINDS.get(np.asarray(value).dtype.kind, _STRING)
            self.example = str(value) if self.data_type == _STRING else value
            self.settled = settled


def learn(step: Any, columns: list[Column]) -> bool:
    """Note what a fitted step says of its columns. True if it passes on the same columns."""
    if hasattr(step, "transformers_"):
        for name, part, _ in step.transformers_:
            if not (isinstance(part, str) and part == "drop"):
                chosen = [columns[index] for index in step._transformer_to_input_indices[name]]
                for column in chosen:
                    column.used = True
                learn(part, chosen)
    elif hasattr(step, "steps"):
        return all(learn(part, columns) for _, part in step.steps)
    elif hasattr(step, "transformer_list"):
        for _, part in step.transformer_list:
            learn(part, columns)
    elif hasattr(step, "build_analyzer"):
        words = [word for word, _ in zip(getattr(step, "vocabulary_", ()), range(3), strict=False)]
        columns[0].holds(" ".join(words) or "an example", settled=True)
    elif hasattr(step, "categories_"):
        for column, known in zip(columns, step.categories_, strict=False):
            column.holds(next((x for x in known if x is not None and x == x), 1.0), settled=True)
    elif type(step).__name__.endswith("Imputer"):
        marker = getattr(step, "missing_values", None)
        for index, column in enumerate(columns):
            column.imputed = isinstance(marker, float) and math.isnan(marker)
            usual = step.statistics_[index] if hasattr(step, "statistics_") else np.nan
            if isinstance(usual, str) or np.isfinite(usual):
                column.holds(usual if isinstance(usual, str) else float(usual), settled=False)
        return True
    elif type(step).__name__ == "StandardScaler" and step.mean_ is not None:
        for column, mean in zip(columns, np.nan_to_num(step.mean_), strict=False):
            column.holds(float(f"{mean:.4g}"), settled=False)
    elif (inner := _wrapped(step)) is not None:
        return learn(inner, columns)
    else:
        identity = type(step).__name__ == "FunctionTransformer" and step.func is None
        return identity or step is None or isinstance(step, str)
    return False


def _wrapped(step: Any) -> Any:
    """The fitted estimator to which a search or an ensemble hands the same columns."""
    if type(step).__name__ in ("_CalibratedClassifier", "FrozenEstimator"):
        return step.estimator
    if hasattr(step, "_preprocessor"):  # That of histogram gradient boosting.
        return step._preprocessor
    inner = next((getattr(step, name) for name in _WRAPPED if hasattr(step, name)), None)
    return inner[0] if isinstance(inner, list) and inner else inner


def _drops_unused(step: Any) -> bool:
    while hasattr(step, "steps") or hasattr(step, "best_estimator_"):
        step = step.steps[0][1] if hasattr(step, "steps") else step.best_estimator_
    return hasattr(step, "transformers_")


def find_columns(model: Any, names: list[str], stated: dict[str, Any]) -> tuple[list[Column], int]:
    """The inputs, and the width of each: one for each column, or one for the whole table."""
    count = int(getattr(model, "n_features_in_", 0) or 0)
    columns = [Column(name) for name in names or [f"x{n}" for n in range(count)] or ["text"]]
    learn(model, columns)
    if names and _drops_unused(model):
        columns = [column for column in columns if column.used]
    elif not count and not columns[0].settled:
        if len(stated) != 1 or not (shape := next(iter(stated.values()))[1]) or shape[-1] < 1:
            raise Refusal(
                "It is not fitted, or does not say what it takes. Save it after `fit`, or state "
                "its input, as in `--input features:FP64:-1,20` or `--input text:STRING:-1,1`."
            )
        return [Column(next(iter(stated)))], shape[-1]
    if not count:
        return columns, 1
    plain = all(column.data_type != _STRING for column in columns)
    wide = len(columns) == count > _MOST_NAMED and "features" not in names
    if plain and (wide or not names) and not stated.keys() & {c.name for c in columns}:
        return [Column("features", [float(column.example) for column in columns])], count
    return columns, 1


def apply_stated(columns: list[Column], stated: dict[str, Any]) -> None:
    by_name = {column.name: column for column in columns}
    for name, (data_type, _) in stated.items():
        if name not in by_name:
            raise Refusal(f"It has no input `{name}`. `--input` may name {list(by_name)[:30]}.")
        column = by_name[name]
        if (data_type == _STRING) != (column.data_type == _STRING):
            column.example = str(column.example) if data_type == _STRING else 1
        column.data_type = data_type
        if "INT" in data_type or data_type == "TYPE_BOOL":
            column.example = np.array(column.example).astype(_dtype(data_type)).tolist()


def _dtype(data_type: str) -> str:
    return _DTYPES.get(data_type, data_type.removeprefix("TYPE_").lower())


def try_row(model: Any, columns: list[Column], width: int, methods: list[str]) -> dict[str, Any]:
    config = {"input": [{"name": column.name} for column in columns], "output": []}
    row = {}
    for column in columns:
        value = column.example.encode() if column.data_type == _STRING else column.example
        row[column.name] = np.full((1, width), value, dtype=_dtype(column.data_type))
    return Estimator(model, config).call(row, methods)


def describe(model: Any, stated: dict[str, Any]) -> dict[str, Any]:
    if not (methods := [name for name in METHODS if hasattr(model, name)]):
        raise Refusal(
            f"It holds a `{type(model).__name__}`, which has no `predict`. Save a Pipeline that "
            f"ends in a model, or {_OWN_MODEL}"
        )
    names = [str(name) for name in getattr(model, "feature_names_in_", ())]
    if "" in names:
        raise Refusal("One of its columns has no name. Name it, and fit the model again.")
    columns, width = find_columns(model, names, stated)
    apply_stated(columns, stated)
    try:
        results = try_row(model, columns, width, methods)
    except NotFittedError:
        raise Refusal("It is not fitted. Save it after `fit`.") from None
    except Exception as error:
        row = {column.name: column.example for column in columns[:30]}
        for column in columns:  # Some models that were fitted on float32 take nothing else.
            column.data_type = column.data_type.replace("FP64", "FP32")
        try:
            results = try_row(model, columns, width, methods)
        except Exception:
            raise Refusal(
                f"It refused the row {str(row)[:600]}, with {_told(error)}\nIf a type is wrong, "
                f"state it, as in `--input city:STRING`. Otherwise, {_OWN_MODEL}"
            ) from None
    classes = getattr(model, "classes_", []) if "predict_proba" in results else []
    targets = [[str(label) for label in each] for each in _targets(classes)]
    matches = "predict_proba" in results and sum(map(len, targets)) == results["predict_proba"].size
    kind = "classifier" if is_classifier(model) else "regressor" if is_regressor(model) else "model"
    return {
        "kind": kind,
        "columns": names,
        "by_name": columns[0].name in names,
        "inputs": [
            {"name": c.name, "data_type": c.data_type, "dims": [width], "optional": c.imputed}
            for c in columns
        ],
        "outputs": [
            {"name": name, "data_type": _KINDS.get(got.dtype.kind, _STRING), "dims": [got.size]}
            for name, got in results.items()
        ],
        "sample": {
            c.name: np.full(width, c.example).tolist() if width > 1 else c.example for c in columns
        },
        "classes": targets if matches else [],
    }


def _targets(classes: Any) -> list[Any]:
    return list(classes) if len(classes) and np.ndim(classes[0]) else [classes]


def _told(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip()[:600]}"


def answer(file: str, trusted: bool, stated: dict[str, Any]) -> dict[str, Any]:
    try:
        if not trusted:
            from skops.io import get_untrusted_types

            if untrusted := sorted(set(get_untrusted_types(file=file)) - _DATA):
                return {"untrusted": untrusted}
        model = read(Path(file))
    except Exception as error:
        fix = "Name the packages that saved it, as in `--requirement xgboost==3.0.2`."
        return {"refusal": f"It did not load: {_told(error)}\n{fix}"}
    try:
        return describe(model, stated)
    except Refusal as refusal:
        return {"refusal": str(refusal)}
    except Exception as error:  # A step of a kind that `learn` mistakes for one that it knows.
        return {"refusal": f"Its steps could not be read ({_told(error)}). Instead, {_OWN_MODEL}"}


if __name__ == "__main__":
    found = answer(**json.loads(Path("question.json").read_bytes()))
    Path("answer.json").write_text(json.dumps(found), encoding="ascii")
