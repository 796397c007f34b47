"""Our small sentence-pair matcher."""

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.models.dam import Sentences, attention, sides
from mgtl_tf.models.layers import Embedded, Layer, Mlp
from mgtl_tf.models.pooling import rows_or_zeros

MATCH_SIGNALS = 10


class MatchingAttention(Layer):
    """Decomposable Attention that is told what small data sets struggle to teach it.

    Attention starts from the words' cosine similarity. The compare step also sees a·β, |a−β| and
    whether a word recurs in the other sentence, and its second layer spans three words. Pooling
    is by mean and max.
    """

    def __init__(self, width: int, hidden: int, dropout: float, id_counts: np.ndarray) -> None:
        super().__init__()
        self.width = hidden
        self.rarity = self.add_weight((len(id_counts), 1), "zeros", trainable=False, name="rarity")
        self.rarity.assign(1 - np.log1p(id_counts)[:, None] / np.log(2 + id_counts[1:].max()))
        self.sharpness = self.add_weight((), "ones", name="sharpness")
        self.attend = Mlp([width, hidden // 2])
        self.compare = Mlp([4 * width + MATCH_SIGNALS, hidden])
        self.in_context = Mlp([3 * hidden, hidden])
        self.aggregate = Mlp([4 * hidden + 2, hidden])
        self.dropout = keras.layers.Dropout(dropout)

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        (a, b), vectors = sides(embedded), embedded["vectors"]
        rarity = tf.gather(self.rarity.value, embedded["ids"])
        unit, keys = tf.math.l2_normalize(vectors, 1), self.attend(vectors)
        cosine = tf.matmul(a.grid(unit), b.grid(unit), transpose_b=True)
        scores = 0.2 * tf.matmul(a.grid(keys), b.grid(keys), transpose_b=True)
        scores += 8 * self.sharpness * cosine
        same = tf.cast(a.places[:, :, None] == b.places[:, None], tf.float32) * a.mask[:, :, None]
        grids, pooled = [scores, cosine, same], []
        for side, other in ((a, b), (b, a)):
            aligned = side.flat(tf.matmul(attention(grids[0], other), other.grid(vectors)))
            signals = side.flat(_match_signals(grids[1], grids[2], side.grid(rarity)[..., 0]))
            compared = self._compare(side, vectors, aligned, signals, training)
            pooled.append(_pool(side, self.in_context(_with_neighbours(side, compared))))
            grids = [tf.linalg.matrix_transpose(grid) for grid in grids]
        return self.aggregate(self.dropout(tf.concat(pooled, 1), training=training))

    def _compare(
        self,
        side: Sentences,
        vectors: tf.Tensor,
        aligned: tf.Tensor,
        signals: tf.Tensor,
        training: bool,
    ) -> tf.Tensor:
        """`compare` on [a, β, a·β, |a−β|, 2·signals], a block at a time. Joining them would copy
        every token's blocks twice, and work out a gradient for words that are frozen."""
        (layer,), width = self.compare.hidden, vectors.shape[1]
        *kernels, for_signals = tf.split(layer.kernel, [width] * 4 + [MATCH_SIGNALS])
        own = tf.gather(vectors, side.word)
        blocks = [own, aligned, own * aligned, tf.abs(own - aligned)]
        terms = [tf.matmul(signals, 2 * for_signals)]
        if training:
            # One mask per sentence: drawing one per token costs as much as the layer.
            masks = tf.split(self.dropout(tf.ones([side.count, 4 * width]), training=True), 4, 1)
            blocks = [b * tf.gather(mask, side.row) for b, mask in zip(blocks, masks, strict=True)]
        else:
            terms.append(tf.gather(tf.matmul(vectors, kernels[0]), side.word))
            del blocks[0], kernels[0]
        terms += map(tf.matmul, blocks, kernels)
        return tf.nn.relu(tf.nn.bias_add(tf.add_n(terms), layer.bias))


def _match_signals(cosine: tf.Tensor, same: tf.Tensor, rarity: tf.Tensor) -> tf.Tensor:
    """[rows, own words, other words] → [rows, own words, MATCH_SIGNALS]."""
    recurs, nearest = tf.reduce_max(same, 2), tf.nn.relu(tf.reduce_max(cosine, 2))
    pair_recurs = tf.reduce_max(same * tf.pad(same, [[0, 0], [1, 0], [1, 0]])[:, :-1, :-1], 2)

    def shifted(values: tf.Tensor, by: int) -> tf.Tensor:
        return tf.pad(values, [[0, 0], [1, 1]])[:, 1 + by :][:, : tf.shape(values)[1]]

    neighbours = [shifted(values, by) for values in (recurs, nearest) for by in (-1, 1)]
    own = [recurs, nearest, rarity, rarity * (1 - recurs), pair_recurs, shifted(pair_recurs, 1)]
    return tf.stack(own + neighbours, -1)


def _with_neighbours(side: Sentences, flat: tf.Tensor) -> tf.Tensor:
    """Each token beside the one before and the one after it; zeros at a sentence's ends."""
    rows, token = tf.pad(side.row, [[1, 1]], constant_values=-1), tf.range(tf.size(side.row))
    before = tf.where(rows[:-2] == side.row, token - 1, -1)
    after = tf.where(rows[2:] == side.row, token + 1, -1)
    three = rows_or_zeros(flat, tf.stack([token, before, after], 1))
    return tf.reshape(three, [-1, 3 * flat.shape[1]])


def _pool(side: Sentences, flat: tf.Tensor) -> tf.Tensor:
    """Mean, max and log length. The values are from 0 up, and an empty sentence gives zeros."""
    length = tf.reduce_sum(side.mask, 1, keepdims=True)
    peak = tf.nn.relu(tf.math.unsorted_segment_max(flat, side.row, side.count))
    return tf.concat(
        [side.sum(flat) / tf.maximum(length, 1), peak, 2 * tf.math.log1p(length) - 5], 1
    )
