"""What the audit found, as a layer: so it is checkpointed, and a selector's export can hold it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from mgtl_tf.audit.evidence import Axis, axes_of, gather, values_of
from mgtl_tf.audit.search import MAX_CONDITIONS, MAX_RULES, search
from mgtl_tf.audit.trial import Fault, Figures
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.models.base import Layer

CERTAIN = 20.0  # log-odds
NO_AXIS = -1
GAIN = 30  # one weight has to move faster than a whole network's output


class Finding(NamedTuple):
    """Rows are faulty if they have one of the suspect values on each of some axes."""

    conditions: dict[int, np.ndarray]  # by axis: whether each value is suspect
    fault: Fault
    figures: Figures


class Findings(Layer):
    """Called on `agreement`, it gives the term that this adds to the selector's logit. That term's
    one weight starts at 0, and the game trains it."""

    def __init__(self, axes: list[Axis], sources: int) -> None:
        super().__init__()
        self._axes, rules = axes, (MAX_RULES, MAX_CONDITIONS)
        self.weight = self.add_weight((), "zeros")

        def fixed(*shape: int) -> tf.Variable:
            return self.add_weight(shape, "zeros", trainable=False)

        # A condition that is not in use has NO_AXIS, and a rule that is not has no fault.
        self.faults, self.figures = fixed(MAX_RULES), fixed(MAX_RULES, len(Figures._fields))
        self.places, self.odds = fixed(*rules), fixed(*rules, max(axis.size for axis in axes))
        self.effects = fixed(sources)

    @classmethod
    def for_data(cls, data: Data) -> Findings:
        return cls(axes_of(data), data.domains - 1)

    def audit(self, data: Data, features: Callable[[np.ndarray], np.ndarray]) -> None:
        rules, effects = search(gather(data, features))
        stored = self.faults, self.figures, self.places, self.odds
        faults, figures, places, odds = arrays = [np.zeros(one.shape, np.float32) for one in stored]
        places[:] = NO_AXIS
        for number, rule in enumerate(rules):
            faults[number], figures[number] = rule.fault, rule.trial.figures
            for turn, condition in enumerate(rule.conditions):
                places[number, turn] = condition.axis
                odds[number, turn, : len(condition.odds)] = condition.odds
        for variable, value in zip((*stored, self.effects), (*arrays, effects), strict=True):
            variable.assign(value)

    def log_odds(self, data: Data, rows: Rows) -> tf.Tensor:
        """That each row is faulty, by the rule that says so most."""
        places = tf.cast(self.places, tf.int32)
        values = tf.gather(values_of(data, rows), tf.maximum(places, 0), axis=1)
        odds = tf.gather(self.odds.value, tf.transpose(values, [1, 2, 0]), batch_dims=2)
        odds = tf.reduce_min(tf.where(places[..., None] == NO_AXIS, CERTAIN, odds), 1)
        return tf.reduce_max(tf.where(self.faults[:, None] > 0, odds, -CERTAIN), 0)

    def call(self, agreement: tf.Tensor) -> tf.Tensor:
        return GAIN * self.weight * agreement

    def rules(self) -> Iterator[Finding]:
        stored = (one.numpy() for one in (self.faults, self.figures, self.places, self.odds))
        for fault, figures, places, odds in zip(*stored, strict=True):
            conditions = {
                axis: row[: self._axes[axis].size] > 0
                for axis, row in zip(map(int, places), odds, strict=True)
                if axis != NO_AXIS
            }
            if fault:
                yield Finding(conditions, Fault(int(fault)), Figures(*figures.tolist()))

    def context_used(self) -> set[int]:
        """The places of the context's fields that a rule reads."""
        axes = (self._axes[axis] for rule in self.rules() for axis in rule.conditions)
        return {axis.context_place for axis in axes if axis.context_place is not None}
