"""Keeps source rows by lot: what selection achieves by quantity alone."""

import gin
import tensorflow as tf

from mgtl_tf.bounds import Share
from mgtl_tf.methods.base import Fit, Setup
from mgtl_tf.methods.supervised import Restartable

PRIME = 2**31 - 1


@gin.configurable
class RandomSelection(Restartable):
    """A row's lot follows from its ids, so the same rows are kept in every epoch."""

    name = "random"

    def __init__(self, setup: Setup, keep_rate: Share = 0.5) -> None:
        super().__init__(setup)
        self.threshold = 1 - keep_rate
        slots = sum(self.data.encoder.layout.slots)
        self.salt = tf.Variable(tf.random.uniform([slots], 1, PRIME, tf.int64), trainable=False)

    def source_score(self, ids: tf.Tensor, domain: tf.Tensor | int = 1) -> tf.Tensor:
        mixed = tf.reduce_sum(tf.cast(ids, tf.int64) * self.salt % PRIME, 1) % PRIME
        return tf.cast(mixed * (mixed + 1) % PRIME + 1, tf.float32) / PRIME

    def train(self, fit: Fit) -> None:
        self.restart()
        fit(self.on_selected(self.name, 1 - self.threshold))
