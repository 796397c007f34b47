"""The three logistic regressions of the audit. Labels are `events`, 0 or 1."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse
from scipy.special import expit

NEWTON_STEPS, LBFGS_STEPS = 8, 14
LOGIT_STEP, LARGEST_LOGIT = 0.125, 8.0  # rows whose logits round alike are counted together
WEAK_PRIOR = 0.1  # a precision; it only keeps estimates finite


def log_losses(events: np.ndarray, logits: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, logits) - events * logits


def ridge(
    design: sparse.csr_array, events: np.ndarray, counted: np.ndarray, penalty: float
) -> np.ndarray:
    """Many regressions on one sparse `design`, whose first column is 1. Each has a column in
    `events` and in `counted`, which says what rows it trains on, and one in the weights."""
    counted, events = counted.astype(np.float32), events.astype(np.float32)
    rate = (np.sum(events * counted, 0) + 0.5) / (counted.sum(0) + 1)
    start = np.log(rate / (1 - rate))
    # Scaled by the Hessian's diagonal, rare and common ids converge at the same pace.
    scale = (design.power(2).T @ counted * rate * (1 - rate) + penalty) ** -0.5

    def unscaled(scaled: np.ndarray) -> np.ndarray:
        return (scaled.reshape(scale.shape) * scale).astype(np.float32)

    def loss(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        weights = unscaled(scaled)
        probability = expit(design @ weights + start)
        likelihood = np.abs(1 - events - probability) + 1e-7
        total = -np.sum(counted * np.log(likelihood), dtype=np.float64)
        gradient = design.T @ (counted * (probability - events)) + penalty * weights
        return total + penalty * np.sum(weights**2) / 2, (gradient * scale).ravel().astype(float)

    zeros, options = np.zeros(scale.size), {"maxiter": LBFGS_STEPS, "maxcor": 5}
    found = optimize.minimize(loss, zeros, jac=True, method="L-BFGS-B", options=options)
    weights = unscaled(found.x)
    weights[0] += start
    return weights


def small_fit(columns: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights of a few dense `columns`, and their standard errors."""
    weights = np.zeros(columns.shape[1])
    for _ in range(NEWTON_STEPS):
        probability = expit(columns @ weights)
        hessian = columns.T * probability * (1 - probability) @ columns
        hessian += WEAK_PRIOR * np.eye(len(weights))
        gradient = columns.T @ (events - probability) - WEAK_PRIOR * weights
        weights += np.linalg.solve(hessian, gradient)
    return weights, np.sqrt(np.diag(np.linalg.inv(hessian)))


class Lines(NamedTuple):
    """How each group's labels follow a judge's logits q. All are [groups, questions]."""

    slope: np.ndarray  # b in y ~ σ(a + b q): 1 if they follow q, 0 for junk, −1 if inverted
    slope_variance: np.ndarray
    intercept: np.ndarray  # a
    rate: np.ndarray  # the log-odds of the share of yeses
    level: np.ndarray  # those, less the log-odds of the share that q expects
    level_variance: np.ndarray


def lines(groups: np.ndarray, size: int, logits: np.ndarray, events: np.ndarray) -> Lines:
    """`groups` numbers the rows from 0 to `size`. The other two are [rows, questions]."""
    found = [_line(groups, size, q, y) for q, y in zip(logits.T, events.T, strict=True)]
    return Lines(*np.stack(found, -1))


def _line(groups: np.ndarray, size: int, logits: np.ndarray, events: np.ndarray) -> np.ndarray:
    steps = round(2 * LARGEST_LOGIT / LOGIT_STEP) + 1
    step = np.rint((logits.clip(-LARGEST_LOGIT, LARGEST_LOGIT) + LARGEST_LOGIT) / LOGIT_STEP)
    cell = groups * steps + step.astype(int)
    rows, positives = np.bincount(cell), np.bincount(cell, events)
    cell = np.flatnonzero(rows)
    rows, positives, group = rows[cell], positives[cell], cell // steps
    q = cell % steps * LOGIT_STEP - LARGEST_LOGIT

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values, size)

    def log_odds(part: np.ndarray) -> np.ndarray:
        return np.log((part + 0.5) / (count - part + 0.5))

    count, found = total(rows), total(positives)
    centre = total(rows * q) / np.maximum(count, 1)
    x, a, b = q - centre[group], log_odds(found), np.zeros(size)
    for _ in range(NEWTON_STEPS):
        probability = expit(a[group] + b[group] * x)
        residual, weight = positives - rows * probability, rows * probability * (1 - probability)
        aa, ab, bb = total(weight) + WEAK_PRIOR, total(weight * x), total(weight * x * x) + 0.25
        by_a, by_b = total(residual) - WEAK_PRIOR * a, total(residual * x) - 0.25 * (b - 0.5)
        determinant = aa * bb - ab**2
        a += ((bb * by_a - ab * by_b) / determinant).clip(-2, 2)
        b += ((aa * by_b - ab * by_a) / determinant).clip(-1, 1)
    level = log_odds(found) - log_odds(total(rows * expit(q)))
    level_variance = 1 / (found + 0.5) + 1 / (count - found + 0.5)
    return np.stack([b, aa / determinant, a - b * centre, log_odds(found), level, level_variance])
