"""Proposes ways to split source rows along one axis."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mgtl_tf.audit import mixture
from mgtl_tf.audit.evidence import FOLDS
from mgtl_tf.audit.judge import Judge
from mgtl_tf.audit.logistic import Lines, lines
from mgtl_tf.audit.trial import FEWEST_ROWS, LARGE_SHIFT, Trial

UNSEEN_ODDS = -3.0  # a value that the sample lacks is taken to be sound


class Condition(NamedTuple):
    """The suspect values of one axis."""

    axis: int
    odds: np.ndarray  # by value: the log-odds that it is one of them
    cross_fitted: np.ndarray  # by row: whether it is in, by a split that was made without its fold
    is_flatter: bool  # whether their slope is flatter than the others' within single values too
    is_outlier: bool  # whether the other values are many, and their levels agree


class _Values(NamedTuple):
    """An axis's values that some rows have, and how their labels follow the judge."""

    size: int
    seen: np.ndarray
    lines: Lines

    def odds(self, start: mixture.Start, as_range: bool, side: int = 1) -> np.ndarray:
        found = side * mixture.log_odds(self.lines, start, as_range)
        if as_range:
            return np.interp(np.arange(self.size), self.seen, found)
        odds = np.full(self.size, UNSEEN_ODDS)
        odds[self.seen] = found
        return odds


def splits(
    judge: Judge, rows: np.ndarray, axis: int, beside: int | None = None
) -> Iterator[Condition]:
    """Those that might show a fault in these `rows`. The judge is blind to the axis, and to the one
    `beside` it."""
    evidence = judge.evidence
    own, values = evidence.axes[axis], evidence.values[axis]
    logits = judge.logits([evidence.axes[one].column for one in (axis, beside) if one is not None])

    def measure(rows: np.ndarray) -> _Values:
        is_seen = np.bincount(values[rows], minlength=own.size) > 0
        places = (np.cumsum(is_seen) - 1)[values[rows]]
        found = lines(places, int(is_seen.sum()), logits[rows], evidence.events[rows])
        return _Values(own.size, np.flatnonzero(is_seen), found)

    def trial_of(odds: np.ndarray) -> Trial:
        inside = (odds > 0)[values]
        return Trial(evidence, logits, rows & inside, rows & ~inside)

    if rows.sum() < 2 * FEWEST_ROWS or len((whole := measure(rows)).seen) < 2:
        return
    by_fold, tried = list[_Values](), set[bytes]()
    for as_range in [True] * own.is_ordered + [False]:
        for start in mixture.starts(whole.lines):
            inside = (odds := whole.odds(start, as_range))[whole.seen] > 0
            if (key := (inside ^ inside[0]).tobytes()) in tried:
                continue
            tried.add(key)
            if not (trial := trial_of(odds)).is_possible:
                continue
            if (side := _suspect_side(trial)) < 0:
                trial = trial_of(odds := whole.odds(start, as_range, side))
            if trial.slope_is_under(0.8) or abs(trial.shift) > LARGE_SHIFT:
                by_fold = by_fold or [measure(rows & (evidence.fold != f)) for f in range(FOLDS)]
                folds = np.stack([one.odds(start, as_range, side) > 0 for one in by_fold])
                within = _within(whole.lines, odds[whole.seen] > 0)
                yield Condition(axis, odds, folds[evidence.fold, values], *within)


def _suspect_side(trial: Trial) -> int:
    """1 for the inside and −1 for the rest: whichever has the flatter slope, or else the level that
    is further off."""
    rest, own, error = trial.slopes
    if abs(rest - own) > max(3 * error, 0.2 * max(rest, own)):
        return 1 if own < rest else -1
    return 1 if np.diff(np.abs(trial.lines.level).max(1))[0] > 0 else -1


def _within(found: Lines, inside: np.ndarray) -> tuple[bool, bool]:
    """A condition's `is_flatter` and `is_outlier`."""
    values, variances = mixture.measures(found)
    own, rest = (np.average(values[side], 0, 1 / variances[side]) for side in (inside, ~inside))
    error = np.sqrt(sum(1 / np.sum(1 / variances[side, 0]) for side in (inside, ~inside)))
    spread = np.average(((values - rest) ** 2 - variances)[~inside], 0, 1 / variances[~inside])
    is_flatter = rest[0] > 0 and own[0] + 3 * error < 0.85 * rest[0]
    return is_flatter, bool(np.sum(~inside) >= 4 and spread[1:].max() < 0.4**2)
