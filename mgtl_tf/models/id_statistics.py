"""What the labels of an id's other rows say about it. A few rows cannot train an id's vector, but
their mean label already tells something."""

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Layer

FROM_IDS = 100  # in a smaller category, the vectors learn the same
PARTS, PRIME = 8, 2**31 - 1
PRIOR_ROWS = (5, 25, 1)  # each shrinks the mean towards 0 as that many usual rows would


class IdStatistics(Layer):
    """ids [rows, slots] → [rows, covered fields, towers, width]: how many of a tower's rows have
    the id, and their mean `signals`, which are labels less their domain's mean.

    A row must not see its own label. So rows fall into parts by a hash, and in training each sees
    a random number of the other parts. With all of them, the network could work the label out from
    what is missing.
    """

    def __init__(self, layout: Layout, signals: int, towers: int) -> None:
        super().__init__()
        self._layout, self.fields = layout, self.covered(layout)
        sizes = np.take(layout.sizes, self.fields)
        self._slots = np.searchsorted(layout.field_of_slot, self.fields)
        self._shifts = np.int32(np.cumsum(sizes) - sizes - layout.offsets[self.fields])
        self._salt = np.random.default_rng(0).integers(1, PRIME, sum(layout.slots))
        self.seeds = keras.random.SeedGenerator()
        self.sums = self.add_weight(
            (int(sizes.sum()), PARTS, towers, 1 + signals), "zeros", trainable=False
        )
        self._final: tf.Variable | None = None

    @staticmethod
    def covered(layout: Layout) -> np.ndarray:
        return np.flatnonzero(layout.is_category & (np.array(layout.sizes) >= FROM_IDS))

    def covering(self, by_id: np.ndarray) -> np.ndarray:
        """From a value for each id of the table, those for the rows of `sums`."""
        return np.concatenate([by_id[self._layout.ids_of(field)] for field in self.fields])

    def sums_of(self, ids: np.ndarray, signals: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """What these rows add to the `sums` of a tower that trains on them."""
        cells = (ids[:, self._slots] + self._shifts) * PARTS + self._part(ids).numpy()[:, None]
        size, values = self.sums.shape[0] * PARTS, np.c_[weight, weight[:, None] * signals].T
        sums = [np.bincount(cells.ravel(), one.repeat(len(self.fields)), size) for one in values]
        return np.stack(sums, 1, dtype=np.float32, casting="same_kind").reshape(
            -1, PARTS, len(sums)
        )

    def precompute(self) -> None:
        self._final = tf.Variable(_features(tf.reduce_sum(self.sums, 1)), trainable=False)

    def call(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        places = tf.gather(ids, self._slots, axis=1) + self._shifts
        if self._final is not None and not training:
            return tf.gather(self._final, places)
        sums = tf.gather(self.sums.value, places)
        if not training:
            return _features(tf.reduce_sum(sums, 2))
        ahead = (np.arange(PARTS, dtype=np.int32) - self._part(ids)[:, None] - 1) % PARTS
        seen = keras.random.randint([tf.shape(ids)[0], 1], PARTS // 2, PARTS, seed=self.seeds)
        return _features(tf.einsum("rfpts,rp->rfts", sums, tf.cast(ahead < seen, tf.float32)))

    def _part(self, ids: tf.Tensor) -> tf.Tensor:
        mixed = tf.reduce_sum(tf.cast(ids, tf.int64) * self._salt % PRIME, 1) % PRIME
        return tf.cast(mixed % PARTS, tf.int32)


def _features(sums: tf.Tensor) -> tf.Tensor:
    count, total = sums[..., :1], sums[..., 1:]
    means = [1.5 * total / (count + prior) for prior in PRIOR_ROWS]
    return tf.concat([means[0], tf.math.log1p(count) / 4, *means[1:]], -1)
