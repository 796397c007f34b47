"""Exact metrics, each with what it takes to compare two models on the same rows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Metric(NamedTuple):
    name: str  # in metrics.json
    title: str
    higher_is_better: bool


AUC, ACCURACY = Metric("auc", "AUC", True), Metric("accuracy", "accuracy", True)
LOG_LOSS = Metric("logloss", "log loss", False)
RMSE, MAE, R2 = Metric("rmse", "RMSE", False), Metric("mae", "MAE", False), Metric("r2", "R²", True)


@dataclass(frozen=True)
class Estimate:
    """A metric's value, and each row's `influence` on it. Subtracting another model's estimate on
    the same rows gives the paired difference."""

    value: float
    influence: np.ndarray

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.influence - other.influence)

    @property
    def error(self) -> float:
        """The standard error over draws of the rows."""
        return float(np.linalg.norm(self.influence))

    @property
    def interval(self) -> tuple[float, float]:
        """95%."""
        return self.value - 1.96 * self.error, self.value + 1.96 * self.error


def mean(values: np.ndarray, weight: np.ndarray) -> Estimate:
    share = weight / weight.sum(dtype=np.float64)
    value = float(share @ values)
    return Estimate(value, share * (values - value))


def auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray) -> Estimate:
    """Ties count half. The error is DeLong's."""
    rank = np.unique(score, return_inverse=True)[1]
    negative, positive = weight * (label == 0), weight * (label == 1)
    masses = [np.bincount(rank, side) for side in (negative, positive)]
    below = [((np.cumsum(mass) - mass / 2) / mass.sum())[rank] for mass in masses]
    # A row's placement is the share of the other class that it is ranked rightly against.
    of_positives, of_negatives = mean(below[0], positive), mean(1 - below[1], negative)
    return Estimate(of_positives.value, of_positives.influence + of_negatives.influence)
