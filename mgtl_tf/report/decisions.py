"""Precision and recall: what acting on a model's predictions would have caught in the test rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from mgtl_tf.data.store.rows import Rows

PICKED_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75)
FEWEST_ROWS, MOST_CLASSES = 10, 12


class Decision(NamedTuple):
    rule: str
    picked: float  # the share of rows
    precision: float
    recall: float


def by_threshold(rows: Rows, outputs: np.ndarray) -> list[Decision]:
    """For a binary label: at 0.5, and at round thresholds that pick the top rows."""
    probability = expit(np.float64(outputs[:, 0]))
    cuts = np.quantile(probability, 1 - np.array(PICKED_SHARES))
    thresholds = {float(f"{cut:.2g}" if cut < 0.95 else f"{cut:.3f}") for cut in cuts} | {0.5}
    return [
        _decision(f"{threshold:g}", probability >= threshold, rows.label == 1, rows.weight)
        for threshold in sorted(thresholds, reverse=True)
        if np.sum(probability >= threshold) >= FEWEST_ROWS
    ]


def by_class(rows: Rows, outputs: np.ndarray, classes: Sequence[str]) -> list[Decision]:
    """For the commonest classes."""
    counts, likeliest = np.bincount(rows.label.astype(int)), outputs.argmax(1)
    return [
        _decision(classes[number], likeliest == number, rows.label == number, rows.weight)
        for number in np.argsort(-counts, kind="stable")[:MOST_CLASSES]
        if counts[number]
    ]


def _decision(rule: str, picked: np.ndarray, wanted: np.ndarray, weight: np.ndarray) -> Decision:
    def share(part: np.ndarray, whole: np.ndarray) -> float:
        return float(weight @ (part & whole) / (weight @ whole or np.nan))

    everything = np.ones(len(picked), bool)
    return Decision(rule, share(picked, everything), share(wanted, picked), share(picked, wanted))
