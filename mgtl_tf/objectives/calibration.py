"""Fits outputs to the validation rows: each member's share in an ensemble, and then a slope and a
shift. For a binary label the latter is Platt scaling."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from mgtl_tf.data.store.rows import Rows

if TYPE_CHECKING:
    from mgtl_tf.objectives.base import Objective

# Priors, as standard deviations, which keep a tiny validation set from doing harm.
SLOPE_PRIOR, SHIFT_PRIOR = 0.3, 1.0
SHARE_PRIOR = 0.2  # so the more validation rows there are, the further a member's share can move
LEAST_SHARE, MOST_MEMBERS = 0.08, 4  # each member that is left slows the export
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
        slopes, shift = _fit(objective, rows, outputs[:, None], np.ones(1), LEAST_SLOPE)
        return cls(float(slopes[0]), shift)


def member_shares(
    objective: Objective, rows: Rows, outputs: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """For members with these `outputs` [rows, members, outputs]: shares that add up to 1, and that
    stay near the `prior` ones unless the rows speak against them."""
    used = np.arange(len(prior))
    noise = min(objective.noise(rows, outputs[:, member]) for member in used)
    while len(used) > 1:
        own = (
            prior[used] / prior[used].sum() if prior[used].any() else np.ones(len(used)) / len(used)
        )
        slopes = _fit(objective, rows, outputs[:, used], own, 1e-9, noise)[0]
        if slopes.min() >= LEAST_SHARE * slopes.sum() and len(used) <= MOST_MEMBERS:
            return np.bincount(used, slopes / slopes.sum(), len(prior))
        # Those with nothing go together; of the others, only the weakest.
        is_out = (slopes < 1e-6 * slopes.sum()) | (np.arange(len(used)) == slopes.argmin())
        used = used[~is_out]
    return np.bincount(used, [1.0], len(prior))


def _fit(
    objective: Objective,
    rows: Rows,
    outputs: np.ndarray,
    shares: np.ndarray,
    least: float,
    noise: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """A slope for each member, and the shift. The slopes' sum has a prior of 1, and their
    proportions a prior of `shares`."""
    weight, count = rows.weight / rows.weight.mean(dtype=np.float64) / noise, len(shares)
    centres = np.average(outputs, 0, weight)
    centred, observed = outputs - centres, np.asarray(objective.observed(rows))
    prior, apart = np.r_[shares, shares @ centres], np.eye(count) - shares[:, None]
    precision = block_diag(
        SLOPE_PRIOR**-2 + apart.T @ apart / SHARE_PRIOR**2,
        np.eye(centres.shape[1]) / SHIFT_PRIOR**2,
    )

    def loss_and_gradient(theta: np.ndarray) -> tuple[float, np.ndarray]:
        moved = np.einsum("rmo,m->ro", centred, theta[:count]) + theta[count:]
        loss = weight @ np.asarray(objective.row_losses(observed, moved))
        residuals = weight[:, None] * (np.asarray(objective.expected(moved)) - observed)
        gradient = np.r_[np.einsum("rmo,ro->m", centred, residuals), residuals.sum(0)]
        pull = precision @ (theta - prior)
        return loss + pull @ (theta - prior) / 2, gradient + pull

    bounds = [(least, None)] * count + [(None, None)] * centres.shape[1]
    theta = minimize(loss_and_gradient, prior, jac=True, bounds=bounds).x
    return theta[:count], theta[count:] - theta[:count] @ centres
