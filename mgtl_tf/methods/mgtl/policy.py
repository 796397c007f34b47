"""What the default game pays the selector for keeping each row."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.mgtl import rewards


class Judged(NamedTuple):
    """One batch's source rows, with what the discriminator and the model made of each."""

    source: Rows
    kept: tf.Tensor
    immediate: tf.Tensor  # Eq. 7
    agreement: tf.Tensor
    confidence: tf.Tensor  # how far the model's outputs lie from the batch's mean; it averages 1


@dataclass(frozen=True)
class Published:
    """The paper's policy: only kept rows are paid. Their reward is positive, so in time every
    probability rises and everything is kept."""

    def pay(
        self, rows: Judged, probability: tf.Tensor, future: tf.Tensor, immediate_weight: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Each row's reward, and its weight in the mean. `future` is the batch's return."""
        reward = rewards.combined(rows.immediate, future, immediate_weight)
        return reward, rows.source.weight * tf.cast(rows.kept, tf.float32)


@dataclass(frozen=True)
class Repaired:
    """Our policy: keeping a row earns its reward, which can be negative, and dropping it earns 0.

    Both outcomes are known for every row. So REINFORCE's expectation over the action,
    p · ∇log p · R, is taken exactly and not by sampling.

    Args:
        agreement_weight: of the reward for rows whose labels follow the target's rule.
        delayed_scale: of the delayed reward.
    """

    agreement_weight: Strength
    delayed_scale: Strength

    def pay(
        self, rows: Judged, probability: tf.Tensor, future: tf.Tensor, immediate_weight: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        # Agreement is near 0 where the model has no opinion. The other terms are scaled down there
        # too, or they alone would decide those rows.
        likeness = rows.confidence * rewards.standardised(rows.immediate, rows.source.weight)
        usefulness = self.agreement_weight * rows.agreement
        usefulness += rows.confidence * self.delayed_scale * future
        reward = rewards.combined(likeness, usefulness, immediate_weight)
        return probability * reward, rows.source.weight
