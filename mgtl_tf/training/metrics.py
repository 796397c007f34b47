"""Exact metrics from logits, and calibration."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata

from mgtl_tf.data.store.rows import Rows


def auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray | None = None) -> float:
    """Exact, with ties counting half."""
    weight = np.ones(len(label)) if weight is None else weight.astype(np.float64)
    rank = rankdata(score, method="dense")
    positive, negative = (np.bincount(rank, weight * side) for side in (label, 1 - label))
    wins = positive @ (np.cumsum(negative) - negative / 2)
    return float(wins / (positive.sum() * negative.sum()))


def log_loss(rows: Rows, logits: np.ndarray) -> float:
    logits = logits.astype(np.float64)
    return float(np.average(np.logaddexp(0, logits) - rows.label * logits, weights=rows.weight))


def evaluate(rows: Rows, logits: np.ndarray) -> dict[str, float]:
    return {
        "auc": auc(rows.label, logits, rows.weight),
        "accuracy": float(np.average((logits > 0) == rows.label, weights=rows.weight)),
        "logloss": log_loss(rows, logits),
    }


class Calibration(NamedTuple):
    """Platt scaling: probability = σ(slope · logit + shift)."""

    slope: float = 1.0
    shift: float = 0.0

    def apply(self, logits: np.ndarray) -> np.ndarray:
        return self.slope * logits + self.shift

    @classmethod
    def fit(cls, rows: Rows, logits: np.ndarray) -> "Calibration":
        """A prior of σ = 0.3 on the slope and 1 on the shift keeps a tiny validation set from
        doing harm, and the slope stays positive, so the ranking is unchanged."""
        weight = rows.weight / rows.weight.mean(dtype=np.float64)
        centre = float(np.average(logits, weights=weight))
        inputs = np.stack([logits - centre, np.ones(len(logits))])
        prior, precision = np.array([1.0, centre]), np.array([0.3**-2, 1.0])

        def objective(theta: np.ndarray) -> tuple[float, np.ndarray]:
            z, pull = theta @ inputs, precision * (theta - prior)
            loss = weight @ (np.logaddexp(0, z) - rows.label * z) + pull @ (theta - prior) / 2
            return loss, inputs @ (weight * (expit(z) - rows.label)) + pull

        slope, level = minimize(objective, prior, jac=True, bounds=[(0.05, None), (None, None)]).x
        return cls(float(slope), float(level - slope * centre))


class Difference(NamedTuple):
    """A paired difference and its standard error."""

    value: float
    error: float

    @property
    def interval(self) -> tuple[float, float]:
        """95%."""
        return self.value - 1.96 * self.error, self.value + 1.96 * self.error


def differences(rows: Rows, logits: np.ndarray, others: np.ndarray) -> dict[str, Difference]:
    """Each metric of `logits` less that of `others`. The AUC's error is DeLong's."""
    weight = rows.weight.astype(np.float64)

    def mean(values: np.ndarray, weights: np.ndarray) -> Difference:
        value = np.average(values, weights=weights)
        error = np.linalg.norm(weights * (values - value)) / weights.sum()
        return Difference(float(value), float(error))

    def per_row(z: np.ndarray) -> np.ndarray:
        # A row's placement is the share of the other class that it is ranked right against.
        rank = rankdata(z, method="dense")
        sides = [np.bincount(rank, weight * side) for side in (1 - rows.label, rows.label)]
        below = [((np.cumsum(side) - side / 2) / side.sum())[rank] for side in sides]
        placement = np.where(rows.label == 1, below[0], 1 - below[1])
        return np.stack([placement, (z > 0) == rows.label, np.logaddexp(0, z) - rows.label * z])

    placement, right, loss = per_row(logits) - per_row(others)
    by_class = [mean(placement, weight * side) for side in (rows.label, 1 - rows.label)]
    return {
        "auc": Difference(by_class[0].value, math.hypot(*(d.error for d in by_class))),
        "accuracy": mean(right, weight),
        "logloss": mean(loss, weight),
    }
