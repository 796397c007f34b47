"""Finds columns that by themselves tell a row's domain, or its label."""

import numpy as np
from sklearn.metrics import roc_auc_score

from mgtl_tf.data.features.layout import Layout

SEPARATING_AUC = 0.98
FEWEST_ROWS = 5  # of either class, under which a high AUC is luck


def separating_fields(layout: Layout, ids: np.ndarray, outcome: np.ndarray) -> dict[int, float]:
    """The fields that separate a binary outcome with an AUC of 0.98 or more, with that AUC.

    Each id's rate is learnt on even rows and graded on odd ones, so rare ids cannot cheat.
    """
    if min(outcome[1::2].sum(), (1 - outcome[1::2]).sum()) < FEWEST_ROWS:
        return {}
    found = {}
    for field in range(len(layout)):
        values = ids[:, layout.field_of_slot == field]
        # Rates are per class, so an id seen in one small class alone still stands out.
        shares = [
            np.bincount(values[::2][outcome[::2] == side].ravel(), minlength=layout.table_size)
            / max((outcome[::2] == side).sum(), 1)
            for side in (0, 1)
        ]
        lean = (shares[1] - shares[0]) / np.maximum(shares[1] + shares[0], 1e-12)
        lean[0] = 0
        score = lean[values[1::2]].sum(1) / np.maximum((values[1::2] > 0).sum(1), 1)
        if (auc := roc_auc_score(outcome[1::2], score)) >= SEPARATING_AUC:
            found[field] = float(auc)
    return found
