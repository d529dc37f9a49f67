"""Saves the named scikit-learn files in a folder, and prints a request and its answer for each."""

import json
import pickle
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn import cluster, ensemble, linear_model, neural_network, svm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

RANDOM, ROWS = np.random.default_rng(0), 60
X, Y = RANDOM.normal(size=(ROWS, 4)), np.arange(ROWS) % 3
NAMES = np.array(["low", "très haut", "medium"])[Y]
TEXTS = [f"{('awful slow', 'lovely café', 'plain enough')[y]} day {n}" for n, y in enumerate(Y)]
PEOPLE = pd.DataFrame(
    {
        "id": range(ROWS),
        "age (years)": np.where(np.arange(ROWS) % 7 == 1, np.nan, 40 + 10 * X[:, 0]),
        "city": RANDOM.choice(["Oslo", "São Paulo"], ROWS),
        "member": X[:, 1] > 0,
        "floor": RANDOM.integers(3, 6, ROWS),
        "review": TEXTS,
    }
)


def by_column(frame):
    return {name: frame[[name]].to_numpy() for name in frame if name != "id"}


def people():
    """Its last step holds a random generator, which NumPy 2 saves in a way of its own."""
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["age (years)"]),
        (OneHotEncoder(), ["city", "member", "floor"]),
        (TfidfVectorizer(), "review"),
    )
    model = make_pipeline(columns, ensemble.GradientBoostingClassifier(n_estimators=3))
    return model.fit(PEOPLE, NAMES), PEOPLE, by_column(PEOPLE)


def searched():
    city = make_pipeline(SimpleImputer(strategy="constant"), OrdinalEncoder())
    columns = make_column_transformer((city, ["city"]), remainder="passthrough", n_jobs=2)
    model = make_pipeline(columns, linear_model.Ridge())
    frame = PEOPLE[["floor", "city"]]
    search = GridSearchCV(model, {"ridge__alpha": [1, 2]}, cv=2)
    with joblib.parallel_backend("threading"):
        return search.fit(frame, X[:, 0]), frame, by_column(frame)


def categorical():
    frame = PEOPLE[["age (years)", "city"]].astype({"city": "category"})
    model = ensemble.HistGradientBoostingClassifier(max_iter=3, min_samples_leaf=2)
    return model.fit(frame, Y > 0), frame, by_column(frame)


def text():
    model = make_pipeline(TfidfVectorizer(), svm.LinearSVC())
    return model.fit(TEXTS, NAMES), TEXTS, {"text": np.array(TEXTS)[:, None]}


def forest():
    return ensemble.RandomForestClassifier(3).fit(X, Y * 10), X, {"features": X}


def two_targets():
    targets = np.column_stack([Y, Y > 0])
    return ensemble.ExtraTreesClassifier(3).fit(X, targets), X, {"features": X}


def network():
    return neural_network.MLPRegressor(max_iter=5).fit(X, X[:, :2]), X, {"features": X}


def clusters():
    single = X.astype(np.float32)
    return cluster.KMeans(3).fit(single), single, {"features": single}


def wide():
    frame = pd.DataFrame(RANDOM.normal(size=(ROWS, 101))).add_prefix("c")
    return linear_model.LogisticRegression().fit(frame, Y), frame, {"features": frame.to_numpy()}


def unnamed():
    table = PEOPLE[["city", "floor"]].to_numpy()
    columns = make_column_transformer((OneHotEncoder(), [0]), (StandardScaler(), [1]))
    model = make_pipeline(columns, linear_model.Ridge()).fit(table, Y)
    return model, table, {"x0": table[:, :1], "x1": table[:, 1:]}


def unfitted():
    return linear_model.Ridge(), None, {}


def scaler():
    return StandardScaler().fit(X), None, {}


def own_function():
    return make_pipeline(FunctionTransformer(by_column), linear_model.Ridge()), None, {}


def untrusted():
    return make_pipeline(FunctionTransformer(np.copy), linear_model.Ridge()).fit(X, Y), None, {}


def case(path):
    model, table, inputs = globals()[path.stem]()
    if path.suffix == ".skops":
        import skops.io

        skops.io.dump(model, path)
    elif path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(model, protocol=5))
    else:
        joblib.dump(model, path, compress=3 if path.stem == "people" else 0)
    methods = [name for name in ("predict", "predict_proba") if inputs and hasattr(model, name)]
    with joblib.parallel_backend("threading"):
        outputs = {name: getattr(model, name)(table) for name in methods}
    outputs = {k: np.hstack(v) if isinstance(v, list) else v for k, v in outputs.items()}
    return [{name: array.tolist() for name, array in side.items()} for side in (inputs, outputs)]


assert np.__version__ >= "2", "Users save under NumPy 2, and the local Triton has NumPy 1."
print(json.dumps({name: case(Path(sys.argv[1], name)) for name in sys.argv[2:]}))
