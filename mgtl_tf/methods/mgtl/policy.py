"""How the selector learns from its rewards: as published, and repaired."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import gin
import keras
import tensorflow as tf

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.models.layers import Layer

SOURCE_GAIN = 10  # one number has to move as fast as a whole network's output


class PerSource(Layer):
    """A selector with a bias for each of several sources, whose rows may look just alike."""

    def __init__(self, network: keras.Layer, sources: int) -> None:
        super().__init__()
        self.network = network
        self.biases = self.add_weight((sources,), "zeros") if sources > 1 else None

    def call(self, ids: tf.Tensor, *, domain: tf.Tensor | int, training: bool = False) -> tf.Tensor:
        logits = self.network(ids, training=training)
        if self.biases is None:
            return logits
        return logits + SOURCE_GAIN * tf.gather(self.biases.value, domain - 1)


class Graded(NamedTuple):
    """One batch's source rows with their own rewards."""

    source: Rows
    kept: tf.Tensor
    immediate: tf.Tensor
    predicted: tf.Tensor  # the target's logit for the row


class Policy(Protocol):
    grades_dropped_rows: bool

    def loss(
        self, selector: keras.Layer, rows: Graded, later: tf.Tensor, weight: float
    ) -> tf.Tensor:
        """`later` is the batch's return r'_b, and `weight` is λ."""


@gin.register
class Published:
    """Eq. 11. Only kept rows get a gradient and their reward is positive, so in time every
    probability rises and everything is kept."""

    grades_dropped_rows = False

    def loss(
        self, selector: keras.Layer, rows: Graded, later: tf.Tensor, weight: float
    ) -> tf.Tensor:
        kept = tf.where(rows.kept)[:, 0]
        source = rows.source.take(kept)
        reward = rewards.combined(tf.gather(rows.immediate, kept), later, weight)
        log_probability = tf.math.log_sigmoid(selector(source.ids, domain=source.domain))
        count = tf.cast(tf.size(kept), tf.float32)
        return -tf.math.divide_no_nan(tf.reduce_sum(log_probability * reward), count)


@gin.configurable
@dataclass(frozen=True)
class Repaired:
    """Keeping a row earns its reward and dropping it earns 0, and rewards can be negative.

    Both outcomes are known for every row, so REINFORCE's expectation over the action,
    E[∇ log π(a) · a · R] = ∇p · R, is taken exactly instead of by sampling.
    """

    agreement_weight: Strength
    delayed_scale: Strength

    grades_dropped_rows = True

    def loss(
        self, selector: keras.Layer, rows: Graded, later: tf.Tensor, weight: float
    ) -> tf.Tensor:
        # Agreement is near 0 where the model has no opinion. The other terms shrink with it, or
        # they alone would decide those rows, and blur the groups that agreement finds.
        stake = tf.square(rewards.standardised(rows.predicted))
        agreement = self.agreement_weight * rewards.agreement(rows.source.label, rows.predicted)
        usefulness = agreement + stake * self.delayed_scale * later
        reward = rewards.combined(stake * rewards.standardised(rows.immediate), usefulness, weight)
        logits = selector(rows.source.ids, domain=rows.source.domain, training=True)
        return sum(selector.losses) - tf.reduce_mean(tf.sigmoid(logits) * reward)
