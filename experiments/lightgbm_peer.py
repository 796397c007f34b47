"""What a practitioner gets from LightGBM, and from cleanlab on top of it.

LightGBM fits on the target alone, and on source and target with a domain flag at three source
weights. Validation rows stop each fit and pick among the four.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict

PARTS = ("source", "train", "validation", "test")
SOURCE_WEIGHTS = (0.0, 0.03, 0.2, 1.0)
SETTINGS = {"learning_rate": 0.05, "feature_fraction": 0.7, "verbose": -1}
OBJECTIVES = {"binary": "binary", "classes": "multiclass", "number": "regression"}


def read(folder: Path) -> list[pd.DataFrame]:
    return [pd.read_parquet(folder / f"{name}.parquet") for name in PARTS]


def picked(
    parts: Sequence[pd.DataFrame], label: str = "label", objective: str = "binary"
) -> dict[str, float]:
    """The picked model's "validation" and "test" loss, which is RMSE for a number and otherwise
    log loss. For a binary label, its "validation auc" and "test auc" too."""
    import lightgbm  # no dependency of the product

    parts = [rows[rows[label].notna() & (rows[label] != "?")] for rows in parts]  # as we do
    table, part = pd.concat(parts, ignore_index=True), np.repeat(range(4), list(map(len, parts)))
    y, params = table.pop(label).to_numpy(), SETTINGS | {"objective": OBJECTIVES[objective]}
    x = features(table).assign(is_target=part > 0)
    if objective == "classes":
        y, classes = pd.factorize(y)
        params |= {"num_class": len(classes)}

    def loss(predicted: np.ndarray, truth: np.ndarray) -> float:
        if objective == "number":
            return float(np.sqrt(np.mean((predicted - truth) ** 2)))
        predicted = np.c_[1 - predicted, predicted] if objective == "binary" else predicted
        return float(-np.log(predicted[np.arange(len(truth)), truth].clip(1e-15)).mean())

    found = []
    for weight in SOURCE_WEIGHTS:
        rows = (part == 1) | ((part == 0) & (weight > 0))
        model = lightgbm.train(
            params,
            lightgbm.Dataset(x[rows], y[rows], weight=np.where(part[rows] == 0, weight, 1.0)),
            num_boost_round=1500,
            valid_sets=[lightgbm.Dataset(x[part == 2], y[part == 2])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        figures = {}
        for number, name in enumerate(PARTS[2:], 2):
            predicted, truth = np.asarray(model.predict(x[part == number])), y[part == number]
            figures[name] = loss(predicted, truth)
            if objective == "binary":
                figures[f"{name} auc"] = roc_auc_score(truth, predicted)
        found.append(figures)
    return min(found, key=lambda figures: figures["validation"])


def cleanlab_verdict(source: pd.DataFrame, target: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each source row's label quality, and whether it is kept, by cleanlab's defaults on
    LightGBM's cross-validated probabilities."""
    import lightgbm
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    table = pd.concat([source, target], ignore_index=True)
    y, model = table.pop("label").to_numpy(), lightgbm.LGBMClassifier(verbose=-1)
    order = np.random.default_rng(0).permutation(len(y))
    found = cross_val_predict(model, features(table).iloc[order], y[order], method="predict_proba")
    found = found[np.argsort(order)]
    quality, is_issue = get_label_quality_scores(y, found), find_label_issues(y, found, n_jobs=1)
    return quality[: len(source)], ~is_issue[: len(source)]


def features(table: pd.DataFrame) -> pd.DataFrame:
    """Text becomes categories, and a list becomes flags for its 50 commonest values."""
    columns = []
    for _, column in table.items():
        if isinstance(column.iloc[0], np.ndarray):
            items = column.explode()
            common = items.value_counts().index[:50]
            columns += [table.index.isin(items.index[items == item]) for item in common]
        elif pd.api.types.is_datetime64_any_dtype(column):
            columns.append(column.rank())
        else:
            is_number = pd.api.types.is_numeric_dtype(column)
            columns.append(column if is_number else column.astype("category"))
    return pd.DataFrame({f"f{number}": column for number, column in enumerate(columns)})
