"""How well rows are ranked within their groups, such as each user's or each query's.

`groups` numbers the rows' groups from 0. Each function gives a value per group, and NaN for a group
whose labels are all alike, since no order of it is better than another.
"""

import numpy as np


def group_aucs(
    groups: np.ndarray, label: np.ndarray, score: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """For a binary `label`. Ties count half."""
    tie, group = _ties(groups, score)
    positive, negative = (np.bincount(tie, weight * (label == side)) for side in (1, 0))
    below = _running(negative, group) - negative / 2
    pairs = np.bincount(group, positive) * np.bincount(group, negative)
    return np.bincount(group, positive * below) / np.where(pairs > 0, pairs, np.nan)


def ndcgs(groups: np.ndarray, gain: np.ndarray, score: np.ndarray, k: int) -> np.ndarray:
    """NDCG@k, with a row's `gain` discounted by log₂(1 + its rank). Ties share their ranks."""
    found, best, worst = (_dcgs(groups, gain, order, k) for order in (score, gain, -gain))
    return found / np.where(np.isclose(best, worst, 1e-9, 0), np.nan, best)


def _dcgs(groups: np.ndarray, gain: np.ndarray, score: np.ndarray, k: int) -> np.ndarray:
    tie, group = _ties(groups, -score)
    size = np.bincount(tie)
    last = _running(size, group)
    through = np.r_[0, np.cumsum(1 / np.log2(np.arange(min(k, last.max())) + 2))]
    discount = through[np.minimum(last, k)] - through[np.minimum(last - size, k)]
    return np.bincount(group, np.bincount(tie, gain) / size * discount)


def _ties(groups: np.ndarray, score: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Numbers the sets of rows with one group and one score, in order of both. Returns each row's
    set, and each set's group."""
    scores, rank = np.unique(score, return_inverse=True)
    keys, tie = np.unique(np.int64(groups) * len(scores) + rank, return_inverse=True)
    return tie, keys // len(scores)


def _running(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Running sums that start anew with each of the sorted groups."""
    sums = np.cumsum(values)
    return sums - (sums - values)[np.searchsorted(group, group)]
