"""Keeps source rows by lot: what selection achieves by quantity alone."""

import keras
import tensorflow as tf

from mgtl_tf.bounds import Probability
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.final import train_delivered
from mgtl_tf.methods.supervised import Restart

PRIME = 2**31 - 1


class RandomSelection(Method):
    """A row's lot follows from its ids, so the same rows are kept in every epoch.

    Args:
        keep_rate: the share to keep. `compare` uses MGTL's instead.
    """

    name = "random"
    only_chooses_rows = True

    def __init__(self, setup: Setup, keep_rate: Probability = 0.5) -> None:
        super().__init__(setup)
        self.threshold = 1 - keep_rate
        slots = sum(self.data.preprocessor.layout.slots)
        salt = keras.random.randint([slots], 1, PRIME, "int64", keras.random.SeedGenerator())
        self.salt, self.restart = self.variable("salt", salt), Restart(self)

    def source_score(self, rows: Rows) -> tf.Tensor:
        mixed = tf.reduce_sum(tf.cast(rows.ids, tf.int64) * self.salt % PRIME, 1) % PRIME
        return tf.cast(mixed * (mixed + 1) % PRIME + 1, tf.float32) / PRIME

    def train(self, fit: Fit) -> None:
        self.restart()
        train_delivered(self, fit, self.name, keep_rate=1 - self.threshold)
