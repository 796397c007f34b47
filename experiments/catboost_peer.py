"""What a practitioner gets from CatBoost, which handles ids far better than LightGBM does.

It fits on the target alone, and on source and target with a domain flag at two source weights.
Validation rows stop each fit and pick among the three.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

from experiments.lightgbm_peer import features

SOURCE_WEIGHTS = (0.0, 0.2, 1.0)
SETTINGS = {"iterations": 1000, "learning_rate": 0.1, "early_stopping_rounds": 50}


def picked(parts: Sequence[pd.DataFrame]) -> dict[str, float]:
    """From the source, train, validation and test rows: the picked model's "validation" log loss
    and its "test auc"."""
    from catboost import CatBoostClassifier  # no dependency of the product

    table, part = pd.concat(parts, ignore_index=True), np.repeat(range(4), list(map(len, parts)))
    y, x = table.pop("label").to_numpy(), features(table).assign(is_target=part > 0)
    ids = list(x.select_dtypes("category"))
    x[ids] = x[ids].apply(lambda column: column.cat.codes)
    found = []
    for weight in SOURCE_WEIGHTS:
        rows = (part == 1) | ((part == 0) & (weight > 0))
        model = CatBoostClassifier(**SETTINGS, allow_writing_files=False, verbose=False).fit(
            x[rows],
            y[rows],
            cat_features=ids,
            sample_weight=np.where(part[rows] == 0, weight, 1.0),
            eval_set=(x[part == 2], y[part == 2]),
        )
        validation, test = (model.predict_proba(x[part == held])[:, 1] for held in (2, 3))
        loss, auc = log_loss(y[part == 2], validation), roc_auc_score(y[part == 3], test)
        found.append({"validation": loss, "test auc": auc})
    return min(found, key=lambda figures: figures["validation"])
