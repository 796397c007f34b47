"""A suspect part of the source, and how much it takes to drop it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mgtl_tf.audit import mixture
from mgtl_tf.audit.evidence import Axis
from mgtl_tf.audit.judge import Judge
from mgtl_tf.audit.logistic import lines
from mgtl_tf.audit.splits import Condition
from mgtl_tf.audit.trial import JUNK_SLOPE, LARGE_SHIFT, SURE, Fault, Trial
from mgtl_tf.data.features.fields import Dates

CLEAR_DENIAL, PLAIN, OVERWHELMING = 3.5, 10.0, 15.0  # standard errors
STARK_SHIFT = 2.2  # in log-odds: nine times the odds, or a ninth
JUNK_MARGIN = 1.0  # in log-odds, since a sound value that goes costs more than junk that stays


@dataclass(frozen=True)
class Segment:
    """The `trusted` source rows that meet all the `conditions`."""

    judge: Judge
    trusted: np.ndarray
    conditions: Sequence[Condition]

    @property
    def axes(self) -> list[Axis]:
        return [self.judge.evidence.axes[condition.axis] for condition in self.conditions]

    @cached_property
    def holds(self) -> np.ndarray:
        """For every row of the evidence."""
        values = self.judge.evidence.values
        return np.all([(one.odds > 0)[values[one.axis]] for one in self.conditions], 0)

    @cached_property
    def trial(self) -> Trial:
        evidence = self.judge.evidence
        inside = np.all([condition.cross_fitted for condition in self.conditions], 0)
        is_in_target = all(axis.is_in_target for axis in self.axes)
        return Trial(
            evidence,
            self.judge.logits([axis.column for axis in self.axes]),
            self.trusted & inside,
            self.trusted & ~inside,
            self.holds[evidence.is_target] if is_in_target else None,
        )

    def resembles(self, other: Segment) -> bool:
        own, others = self.holds & self.trusted, other.holds & self.trusted
        return bool(np.sum(own & others) > 0.3 * np.sum(own | others))

    @cached_property
    def fault(self) -> Fault:
        """The trial's, unless the flat slope has an innocent cause."""
        trial = self.trial
        if not trial.fault:
            return Fault.NONE
        if trial.target_inside is None:
            # A source-only column may record what came of a row, or an older model's score. Any
            # part of such a column has a level of its own and a flat slope, and yet is sound.
            is_outlier = all(condition.is_outlier for condition in self.conditions)
            is_flatter = all(condition.is_flatter for condition in self.conditions)
            is_shifted = is_outlier and abs(trial.shift) > LARGE_SHIFT
            return trial.fault if is_flatter or is_shifted else Fault.NONE
        # The hidden column may itself decide these labels. The target's model would know.
        if trial.fault is Fault.UNRELATED:
            rest, own, error = replace(trial, logits=self.judge.target.logits()).slopes
            if own > rest / 2 + 2 * error:
                return Fault.NONE
        # The target may have tastes of its own, while the source's rows agree with one another.
        if trial.is_junk and not (trial.is_pure_junk and self.denial > CLEAR_DENIAL):
            logits = self.judge.source.logits([axis.column for axis in self.axes])
            rest, own, error = replace(trial, logits=logits).slopes
            if rest > 0 and own > JUNK_SLOPE * rest + 2 * error:
                return Fault.NONE
        return trial.fault

    @property
    def denial(self) -> float:
        """How surely the target's rows lack the segment's difference, in standard errors."""
        share, error = self.trial.shared
        return (1 - share) / error

    @property
    def needed_gain(self) -> float:
        """What the target has to gain from the drop, in standard errors. The less doubt there is
        of the fault, the less. Most is asked of a feature's segment that the target hardly has."""
        trial, denial = self.trial, self.denial
        is_context = any(not a.is_in_target or isinstance(a.field, Dates) for a in self.axes)
        if trial.is_pure_junk:
            is_sure = trial.slope_is_under(1, OVERWHELMING)
            is_large = trial.inside.sum() > 0.1 * self.trusted.sum()  # more than a few odd users
            if is_context or denial > CLEAR_DENIAL or is_sure and is_large:
                return -SURE
            return -2.0 if trial.slope_is_under(1, PLAIN) else 2.0
        is_stark = trial.is_junk or abs(trial.shift) > STARK_SHIFT
        if is_context or is_stark and denial > OVERWHELMING:
            return -2.0
        return 0.0 if denial > (SURE if is_stark else PLAIN) else 2.0

    def checked_by_value(self) -> Segment:
        """With the target's evidence on each value. A harsh critic looks like an outage in the
        source, but is harsh in the target too; and such values' rows matter most."""
        (condition, *others), evidence = self.conditions, self.judge.evidence
        odds = condition.odds - JUNK_MARGIN * (self.fault is Fault.UNRELATED)
        if self.axes[0].is_in_target and not others:
            values = evidence.values[condition.axis]
            source, target = (
                lines(values[rows], len(odds), self.trial.logits[rows], evidence.events[rows])
                for rows in (self.trusted, evidence.is_target)
            )
            odds += mixture.unlikeness(source, target, condition.odds < 0)
        return replace(self, conditions=[condition._replace(odds=odds), *others])
