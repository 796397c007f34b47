"""What a practitioner gets from LightGBM when one column of a task is the label.

It fits on the target alone, and on source and target with a domain flag at three source weights.
Validation rows stop each fit and pick among the four.
"""

from pathlib import Path

import numpy as np
import pandas as pd

PARTS = ("source", "train", "validation", "test")
SOURCE_WEIGHTS = (0.0, 0.03, 0.2, 1.0)


def losses(folder: Path, label: str, objective: str) -> dict[str, float]:
    """The picked model's validation and test loss: log loss for classes, RMSE for a number."""
    import lightgbm  # no dependency of the product

    parts = [pd.read_parquet(folder / f"{name}.parquet") for name in PARTS]
    parts = [rows[rows[label].notna() & (rows[label] != "?")] for rows in parts]  # as we do
    table, part = pd.concat(parts, ignore_index=True), np.repeat(range(4), list(map(len, parts)))
    y = table.pop(label)
    x = _features(table).assign(is_target=part > 0)
    params = {"objective": "regression", "learning_rate": 0.05, "feature_fraction": 0.7}
    if objective == "classes":
        y, classes = pd.factorize(y)
        params |= {"objective": "multiclass", "num_class": len(classes)}
    y = np.asarray(y)

    def loss(predicted: np.ndarray, truth: np.ndarray) -> float:
        if objective == "number":
            return float(np.sqrt(np.mean((predicted - truth) ** 2)))
        return float(-np.log(predicted[np.arange(len(truth)), truth].clip(1e-15)).mean())

    found = []
    for weight in SOURCE_WEIGHTS:
        rows = (part == 1) | ((part == 0) & (weight > 0))
        model = lightgbm.train(
            params | {"verbose": -1},
            lightgbm.Dataset(x[rows], y[rows], weight=np.where(part[rows] == 0, weight, 1.0)),
            num_boost_round=1500,
            valid_sets=[lightgbm.Dataset(x[part == 2], y[part == 2])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        found.append([loss(np.asarray(model.predict(x[part == n])), y[part == n]) for n in (2, 3)])
    return dict(zip(PARTS[2:], min(found), strict=True))


def _features(table: pd.DataFrame) -> pd.DataFrame:
    """Text becomes categories, and a list becomes flags for its 50 commonest values."""
    columns = []
    for _, column in table.items():
        if isinstance(column.iloc[0], np.ndarray):
            items = column.explode()
            common = items.value_counts().index[:50]
            columns += [table.index.isin(items.index[items == item]) for item in common]
        else:
            is_number = pd.api.types.is_numeric_dtype(column)
            columns.append(column if is_number else column.astype("category"))
    return pd.DataFrame({f"f{number}": column for number, column in enumerate(columns)})
