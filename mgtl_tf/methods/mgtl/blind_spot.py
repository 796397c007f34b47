"""Keeps the model from judging a group of rows by that group's own id."""

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Score
from mgtl_tf.models.base import Layer

PROBE_ROWS = 4096  # scored per move, shared among the fields


class BlindSpot(Layer):
    """Hides the single-valued field that the selector relies on most.

    Say the selector judges users and wrongly keeps one. The model learns that user's misleading
    labels, then agrees with them, and the mistake is locked in. Without the user's id it has to
    judge them by what others taught it.
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        if layout.one_vocabulary:
            raise UserError(
                "Game.blind_spot hides a column of a table. For text, bind it to False."
            )
        is_single = np.array(layout.slots)[layout.field_of_slot] == 1
        self.choices = np.eye(len(is_single), dtype=np.float32)[is_single]
        self.stand_in = layout.unseen  # for a number, its first bucket
        self.hidden = self.add_weight((len(is_single),), "zeros", trainable=False)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.where(self.hidden > 0, self.stand_in, ids)

    def move(self, score: Score, ids: tf.Tensor) -> None:
        """To the field whose shuffling changes `score` most."""
        if fields := len(self.choices):
            ids = ids[: max(PROBE_ROWS // fields, 8)]
            shuffled = tf.where(self.choices[:, None] > 0, tf.concat([ids[1:], ids[:1]], 0), ids)
            scores = tf.reshape(score(tf.reshape(shuffled, [-1, ids.shape[1]])), [fields, -1])
            change = tf.reduce_mean(tf.square(scores - score(ids)), 1)
            self.hidden.assign(tf.gather(self.choices, tf.argmax(change)))
