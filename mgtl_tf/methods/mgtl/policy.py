"""What the default game pays the selector for keeping each row."""

from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.mgtl import rewards


class Judged(NamedTuple):
    """One batch's source rows, with what the discriminator and the audit made of each."""

    source: Rows
    kept: tf.Tensor
    immediate: tf.Tensor  # Eq. 7
    agreement: tf.Tensor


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
        entropy_weight: of a bonus for the policy's entropy. With it a row's logit settles at its
            reward over this weight, so probabilities rank the rows and do not all reach 0 or 1.
    """

    agreement_weight: Strength
    delayed_scale: Strength
    entropy_weight: Strength = 0.25

    def pay(
        self, rows: Judged, probability: tf.Tensor, future: tf.Tensor, immediate_weight: float
    ) -> tuple[tf.Tensor, tf.Tensor]:
        likeness = rewards.standardised(rows.immediate, rows.source.weight)
        usefulness = self.agreement_weight * rows.agreement + self.delayed_scale * future
        reward = rewards.combined(likeness, usefulness, immediate_weight)
        logit = tf.math.log(probability + 1e-7) - tf.math.log(1 - probability + 1e-7)
        reward -= self.entropy_weight * logit  # the entropy's derivative by p is −logit
        return probability * reward, rows.source.weight
