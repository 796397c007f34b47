"""Splits the values of a column into two kinds, by how their labels follow the judge."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from mgtl_tf.audit.logistic import Lines

EM_STEPS = 20
MANY_VALUES = 30
LEAST_SPREADS = 0.15, 0.25  # of the slopes and of the levels within a kind
LIKE_SPREAD = 0.5  # between a sound value's level in the source and in the target


def measures(found: Lines) -> tuple[np.ndarray, np.ndarray]:
    """For each value, one slope and each question's level; and the variances of those."""
    precision = 1 / found.slope_variance
    slope = np.sum(found.slope * precision, 1) / precision.sum(1)
    # The questions are about one label, so they are worth less than independent ones would be.
    variance = np.sqrt(precision.shape[1]) / precision.sum(1)
    return np.c_[slope, found.level], np.c_[variance, found.level_variance]


class Start(NamedTuple):
    """Where EM begins."""

    means: np.ndarray  # of the two kinds
    prior: float  # the log-odds of the second
    is_junk: bool = False  # whether the second is held to no slope, and one rate for all its values


def starts(found: Lines) -> Iterator[Start]:
    """One for each way to be faulty: junk in many values or in few, and too few or too many
    positives."""
    values, variances = measures(found)
    usual = np.average(values, 0, 1 / (variances + 0.1))
    slope, level = np.eye(len(usual))[:2]
    junk = -max(usual[0], 0.5) * slope
    for gap in (junk, -0.3 * slope - 2 * level, -0.5 * slope + 2 * level):
        yield Start(usual + np.outer([-0.3, 1], gap), 0.0)
    if len(values) > MANY_VALUES:
        # Left free, EM may spend its second kind on the many levels that sound values have.
        rate = np.average(found.rate, 0, 1 / (found.level_variance + 0.1))
        yield Start(np.stack([usual, np.r_[0, rate]]), -1.0, is_junk=True)
        worst = np.argmax((usual[0] - values[:, 0]) / np.sqrt(variances[:, 0] + 0.01))
        yield Start(np.stack([usual, values[worst]]), -np.log(len(values)))


def log_odds(found: Lines, start: Start, as_range: bool) -> np.ndarray:
    """For each value, the log-odds that it is of the second kind: the log-likelihood ratio of all
    its rows together, plus a prior. With `as_range`, that kind's values have to be neighbours.

    Each kind is a normal distribution of slopes and levels, fitted by EM. So sound values may
    differ from one another as much as they are seen to.
    """
    values, variances = (np.array(part.T, np.float32, order="C") for part in measures(found))
    least = np.repeat(LEAST_SPREADS, [1, len(values) - 1]).astype(np.float32)[:, None] ** 2
    if start.is_junk:
        values = np.stack([values, np.r_[values[:1], found.rate.T]], dtype=np.float32)
    means, prior = start.means[..., None].astype(np.float32), start.prior
    spreads = np.stack([4 * least, least if prior else 4 * least])
    for _ in range(EM_STEPS):  # all are [kinds, measures, values]
        precision = 1 / (spreads + variances)
        likelihood = (np.log(precision) - (values - means) ** 2 * precision).sum(1) / 2
        ratio = likelihood[1] - likelihood[0]
        odds = (_in_range(ratio.astype(float)) if as_range else ratio + prior).astype(np.float32)
        share = expit(np.array([-odds, odds]))[:, None] + 1e-12
        weight, before = share * precision, means
        means = _mean(values, weight)
        means[1, 0] *= not start.is_junk
        spreads = np.maximum(_mean((values - means) ** 2 - variances, weight * precision), least)
        # A fault multiplies every value's slope alike, and so their spread too.
        factor = min(abs(means[1, 0, 0]) / (abs(means[0, 0, 0]) + 1e-6), 1)
        spreads[1, 0] = np.maximum(factor**2 * spreads[0, 0], least[0])
        prior = np.log((share[1].sum() + 0.5) / (share[0].sum() + 0.5))
        if np.abs(means - before).max() < 0.005:
            break
    return odds


def unlikeness(source: Lines, target: Lines, is_sound: np.ndarray) -> np.ndarray:
    """For each value, the log-likelihood ratio of its level in the target: if that is independent
    of its level in the source, as for a faulty value, against if the two are alike."""
    weight = 1 / (target.level_variance + 0.25)
    own = target.level - np.average(target.level, 0, weight)
    spread = np.average(own**2 - target.level_variance, 0, weight**2).clip(LIKE_SPREAD**2)
    usual = np.average(source.level[is_sound], 0, 1 / (source.level_variance[is_sound] + 0.25))
    noise = target.level_variance + source.level_variance + LIKE_SPREAD**2
    alike = norm.logpdf(own, source.level - usual, np.sqrt(noise))
    independent = norm.logpdf(own, 0, np.sqrt(spread + target.level_variance))
    is_in_both = np.maximum(source.level_variance, target.level_variance) < 3  # 4 with no rows
    return np.mean((independent - alike) * is_in_both, 1)


def _mean(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return (weight * values).sum(-1, keepdims=True) / weight.sum(-1, keepdims=True)


def _in_range(ratio: np.ndarray) -> np.ndarray:
    """Log-odds that each value lies in the one range, from all ranges' summed ratios."""
    sums, running = np.r_[0, np.cumsum(ratio)], np.logaddexp.accumulate
    starting = running(-sums[:-1])  # at or before each value
    ending = running(sums[:0:-1])[::-1]  # at or after it
    before = np.r_[-np.inf, running(starting + sums[1:])[:-1]]
    after = np.r_[running((ending - sums[:-1])[::-1])[::-1][1:], -np.inf]
    return starting + ending - np.logaddexp(np.logaddexp(before, after), 0)
