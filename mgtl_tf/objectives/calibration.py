"""Fits a model's outputs to the validation rows. For a binary label this is Platt scaling."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import minimize

from mgtl_tf.data.store.rows import Rows

if TYPE_CHECKING:
    from mgtl_tf.objectives.base import Objective

# Priors, as standard deviations, which keep a tiny validation set from doing harm.
SLOPE_PRIOR, SHIFT_PRIOR = 0.3, 1.0
LEAST_SLOPE = 0.05  # above 0, so that the ranking stays as it is


class Calibration(NamedTuple):
    """slope · outputs + shift, with a shift for each output."""

    slope: float
    shift: np.ndarray

    def apply(self, outputs: np.ndarray) -> np.ndarray:
        return self.slope * outputs + self.shift

    @classmethod
    def none(cls, outputs: int) -> Calibration:
        return cls(1.0, np.zeros(outputs))

    @classmethod
    def fit(cls, objective: Objective, rows: Rows, outputs: np.ndarray) -> Calibration:
        weight = rows.weight / rows.weight.mean(dtype=np.float64)
        centre = np.average(outputs, 0, weight)
        centred, observed = outputs - centre, np.asarray(objective.observed(rows))
        prior = np.r_[1.0, centre]
        precision = np.r_[SLOPE_PRIOR, np.full(len(centre), SHIFT_PRIOR)] ** -2

        def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
            moved, pull = theta[0] * centred + theta[1:], precision * (theta - prior)
            loss = weight @ np.asarray(objective.row_losses(observed, moved))
            residuals = weight[:, None] * (np.asarray(objective.expected(moved)) - observed)
            gradient = np.r_[np.sum(residuals * centred), residuals.sum(0)]
            return loss + pull @ (theta - prior) / 2, gradient + pull

        bounds = [(LEAST_SLOPE, None), *[(None, None)] * len(centre)]
        theta = minimize(loss_and_gradient, prior, jac=True, bounds=bounds).x
        return cls(float(theta[0]), theta[1:] - theta[0] * centre)
