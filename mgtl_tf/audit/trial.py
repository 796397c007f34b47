"""Decides whether a segment that the source proposes is faulty, or only different."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from mgtl_tf.audit.evidence import Evidence
from mgtl_tf.audit.logistic import Lines, lines, log_losses, small_fit
from mgtl_tf.audit.mixture import measures

REST, INSIDE = 0, 1
FEWEST_ROWS = 50  # on either side
SURE = 5.0  # standard errors; high, since many segments are tried
JUNK_SLOPE, PURE_JUNK_SLOPE = 0.35, 0.12  # as shares of the other rows' slope
LARGE_SHIFT = 1.4  # in log-odds: four times the odds, or a quarter


class Fault(IntEnum):
    NONE = 0
    UNRELATED = 1
    CONTRARY = 2
    TOO_LOW = 3
    TOO_HIGH = 4


class Figures(NamedTuple):
    """A trial's evidence, for the user. The rates are of yeses to one of the label's questions."""

    auc: float  # of the judge, within the segment
    other_auc: float
    question: float
    rate: float
    expected_rate: float  # if the segment's labels followed the judge as the others' do


@dataclass(frozen=True)
class Trial:
    """Compares the source rows `inside` a segment with the `rest`, by a judge's `logits`."""

    evidence: Evidence
    logits: np.ndarray
    inside: np.ndarray
    rest: np.ndarray
    target_inside: np.ndarray | None = None  # for each target row, if they have the columns

    @property
    def is_possible(self) -> bool:
        return min(self.inside.sum(), self.rest.sum()) >= FEWEST_ROWS

    @cached_property
    def lines(self) -> Lines:
        """The rest's, then the segment's."""
        rows = self.inside | self.rest
        return lines(
            self.inside[rows].astype(int), 2, self.logits[rows], self.evidence.events[rows]
        )

    @cached_property
    def slopes(self) -> tuple[float, float, float]:
        """The rest's, the segment's, and the standard error of their difference. Where two classes
        were swapped, those alone count, since the sound ones would hide it."""
        (rest, own), errors = self.lines.slope, np.sqrt(self.lines.slope_variance.sum(0))
        is_lost = (own < PURE_JUNK_SLOPE * rest) & (rest - own > SURE * errors)
        asked = is_lost if is_lost.sum() >= 2 else slice(None)
        values, variances = measures(Lines(*(part[:, asked] for part in self.lines)))
        return values[0, 0], values[1, 0], np.sqrt(variances[:, 0].sum())

    def slope_in_errors(self, side: int) -> float:
        values, variances = measures(self.lines)
        return values[side, 0] / np.sqrt(variances[side, 0])

    def slope_is_under(self, share: float, errors: float = SURE) -> bool:
        rest, own, error = self.slopes
        return rest > 0 and own < share * rest and rest - own > errors * error

    @cached_property
    def shift(self) -> float:
        """How far the segment's log-odds lie from the rest's, at the least."""
        gaps = np.diff(self.lines.level, axis=0)[0]
        sure = np.maximum(np.abs(gaps) - 2 * np.sqrt(self.lines.level_variance.sum(0)), 0)
        return float(np.sign(gaps[sure.argmax()]) * sure.max())

    @cached_property
    def gain(self) -> float:
        """The log-likelihood that the source gains by giving the segment a line of its own."""
        rows = self.inside | self.rest
        logits, events = self.logits[rows], self.evidence.events[rows]
        side = self.inside[rows].astype(int)
        one, two = lines(0 * side, 1, logits, events), self.lines
        together = log_losses(events, one.intercept + one.slope * logits).sum()
        return together - log_losses(events, two.intercept[side] + two.slope[side] * logits).sum()

    @property
    def clarity(self) -> float:
        """Ranks segments. A level counts for little, since real ones differ widely."""
        rest, own, error = self.slopes
        return max((rest - own) / error, 0) ** 2 / 2 + 0.05 * self.gain

    @cached_property
    def shared(self) -> tuple[float, float]:
        """How much of the segment's difference the target's rows show too, and the standard error:
        γ in y ~ σ(α + β q + γ · difference). It is 1 for a real difference and 0 for a fault."""
        if self.target_inside is None:
            return 0.0, np.inf
        own, found = self.evidence.is_target, []
        logits, line = self.logits[own], self.lines
        differences = np.diff(line.intercept, axis=0) + np.diff(line.slope, axis=0) * logits
        for q, difference, y in zip(
            logits.T, differences.T, self.evidence.events[own].T, strict=True
        ):
            weights, errors = small_fit(
                np.c_[np.ones(len(q)), q, difference * self.target_inside], y
            )
            found.append((weights[-1], errors[-1] ** -2))
        share, precision = np.array(found).T
        return np.average(share, weights=precision), (precision.sum() / len(found) ** 0.5) ** -0.5

    @cached_property
    def fault(self) -> Fault:
        """What the source's rows suggest, unless the target's speak against it."""
        if not self.is_possible:
            return Fault.NONE
        (rest, own, _), is_shifted = self.slopes, abs(self.shift) > LARGE_SHIFT
        # The rest has no slope if the column gives the label away.
        if not (is_shifted or self.is_junk) or not self.slope_in_errors(REST) > SURE:
            return Fault.NONE
        share, error = self.shared
        if share > max(0.65 if self.is_pure_junk else 0.4, 2 * error):
            return Fault.NONE
        if self.is_junk and own < -JUNK_SLOPE * rest:
            return Fault.CONTRARY
        if not is_shifted or self.is_junk and own < 0.15 * rest and self.shift > 0:
            return Fault.UNRELATED
        return Fault.TOO_LOW if self.shift < 0 else Fault.TOO_HIGH

    @property
    def is_junk(self) -> bool:
        return self.slope_is_under(JUNK_SLOPE)

    @property
    def is_pure_junk(self) -> bool:
        """A real segment may be hard to predict, but seldom has no slope at all."""
        return self.slope_is_under(PURE_JUNK_SLOPE)

    @property
    def figures(self) -> Figures:
        question = np.abs(np.diff(self.lines.level, axis=0)).argmax()
        logits, events = self.logits[:, question], self.evidence.events[:, question]
        usual = self.lines.intercept[0, question] + self.lines.slope[0, question] * logits
        auc, other_auc = (_auc(events[rows], logits[rows]) for rows in (self.inside, self.rest))
        rate, expected = (values[self.inside].mean() for values in (events, expit(usual)))
        return Figures(auc, other_auc, int(question), rate, expected)


def _auc(events: np.ndarray, logits: np.ndarray) -> float:
    return roc_auc_score(events, logits) if np.ptp(events) else 0.5
