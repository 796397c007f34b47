"""Lets neighbouring buckets of a number, and ids that are equally rare, share what they learn."""

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Layer

OFF_CURVE = -1.0


class Curves(Layer):
    """ids [count] → points [count, width] on a piecewise-linear curve, one curve per field.

    A number's buckets lie along it in order. The ids of a large category lie along it by how
    common they are, which is all that is known of a rare one. Other ids get zeros.
    """

    def __init__(self, layout: Layout, width: int, knots: int) -> None:
        super().__init__()
        self.layout, self.knots = layout, knots
        initializer = keras.initializers.RandomNormal(stddev=0.6 / knots**0.5)
        self.steps = self.add_weight((len(layout), knots, width), initializer, name="steps")
        self.position = self.add_weight((layout.table_size,), "zeros", trainable=False)
        self.adapt(np.ones(layout.table_size))

    def adapt(self, id_counts: np.ndarray) -> None:
        """Places each id along its field's curve, from 0 to 1."""
        layout, positions = self.layout, np.full(self.layout.table_size, OFF_CURVE)
        for field in range(len(layout)):
            counts = id_counts[layout.ids_of(field)]
            if layout.ordered[field]:
                # Half by rows and half by buckets, so that a long thin tail gets its part too.
                by_rows = (np.cumsum(counts[1:]) - counts[1:] / 2) / max(counts[1:].sum(), 1)
                mixed = by_rows + np.linspace(0, 1, len(by_rows))
                along = np.r_[0.5, (mixed - mixed[0]) / max(np.ptp(mixed), 1e-9)]
            elif layout.is_large[field]:
                along = np.log(np.maximum(counts, 1)) / np.log(counts.max() + 2)
            else:
                continue
            positions[layout.ids_of(field)] = along
        self.position.assign(positions)

    def ids(self) -> np.ndarray:
        """Those that lie on a curve."""
        return np.flatnonzero(self.position.numpy() != OFF_CURVE).astype(np.int32)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        # The curve's corners are running sums of its steps, which is what ties them together.
        climbed = np.tri(self.knots + 1, self.knots, -1, np.float32) - 0.5
        corners = tf.reshape(tf.matmul(climbed, self.steps), [-1, self.steps.shape[-1]])
        position = tf.gather(self.position.value, ids)
        along = tf.nn.relu(position) * self.knots
        step = tf.minimum(tf.floor(along), self.knots - 1)
        field = tf.searchsorted(self.layout.offsets, ids, "right") - 1
        corner = field * (self.knots + 1) + tf.cast(step, tf.int32)
        # A point on the curve is a weighted sum of two corners: one sparse product for all.
        on_curve = tf.where(position != OFF_CURVE)[:, 0]
        corner, past = tf.gather(corner, on_curve), tf.gather(along - step, on_curve)
        places = tf.cast(tf.concat([corner, corner + 1], 0), tf.int64)
        weights = tf.SparseTensor(
            tf.transpose(tf.stack([tf.tile(on_curve, [2]), places])),
            tf.concat([1 - past, past], 0),
            tf.cast([tf.size(ids), corners.shape[0]], tf.int64),
        )
        return tf.sparse.sparse_dense_matmul(weights, corners)
