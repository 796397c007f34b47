"""Keeps source rows by lot: what selection achieves by quantity alone."""

import gin
import tensorflow as tf

from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.supervised import polish, selected, supervised

PRIME = 2**31 - 1


@gin.configurable
class RandomSelection(Method):
    """A row's lot follows from its ids, so the same rows are kept in every epoch."""

    name = "random"

    def __init__(self, setup: Setup, keep_rate: float = 0.5) -> None:
        super().__init__(setup)
        if not 0 <= keep_rate <= 1:
            raise UserError(f"RandomSelection.keep_rate is {keep_rate}; it must be in [0, 1].")
        self.threshold = 1 - keep_rate
        slots = sum(self.data.encoder.layout.slots)
        self.salt = tf.Variable(tf.random.uniform([slots], 1, PRIME, tf.int64), trainable=False)

    def source_score(self, ids: tf.Tensor) -> tf.Tensor:
        mixed = tf.reduce_sum(tf.cast(ids, tf.int64) * self.salt % PRIME, 1) % PRIME
        return tf.cast(mixed * (mixed + 1) % PRIME + 1, tf.float32) / PRIME

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, rows=selected(self)))
        polish(self, fit)
