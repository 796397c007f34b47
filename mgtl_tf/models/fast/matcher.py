"""The twin of `MatchingAttention` that does no work on padding."""

import tensorflow as tf

from mgtl_tf.models.base import Embedded
from mgtl_tf.models.dam import MATCH_SIGNALS, MatchingAttention, attention, match_signals, pool
from mgtl_tf.models.fast.dam import Sentences, sides
from mgtl_tf.models.fast.pooling import rows_or_zeros


class PackedMatchingAttention(MatchingAttention):
    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        (a, b), vectors = sides(embedded), embedded["vectors"]
        rarity = tf.gather(self.rarity.value, embedded["ids"])
        unit, keys = tf.math.l2_normalize(vectors, 1), self.attend(vectors)
        cosine = tf.matmul(a.grid(unit), b.grid(unit), transpose_b=True)
        scores = self.scores(a.grid(keys), b.grid(keys), cosine)
        same = tf.cast(a.places[:, :, None] == b.places[:, None], tf.float32) * a.mask[:, :, None]
        grids, pooled = [scores, cosine, same], []
        for side, other in ((a, b), (b, a)):
            aligned = side.flat(tf.matmul(attention(grids[0], other.mask), other.grid(vectors)))
            signals = side.flat(match_signals(grids[1], grids[2], side.grid(rarity)[..., 0]))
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
        layer, width = self.compare, vectors.shape[1]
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
        terms += map(tf.matmul, blocks, kernels, strict=True)
        return tf.nn.relu(tf.nn.bias_add(tf.add_n(terms), layer.bias))


def _with_neighbours(side: Sentences, flat: tf.Tensor) -> tf.Tensor:
    """Each token beside the one before and the one after it; zeros at a sentence's ends."""
    rows, token = tf.pad(side.row, [[1, 1]], constant_values=-1), tf.range(tf.size(side.row))
    before = tf.where(rows[:-2] == side.row, token - 1, -1)
    after = tf.where(rows[2:] == side.row, token + 1, -1)
    three = rows_or_zeros(flat, tf.stack([token, before, after], 1))
    return tf.reshape(three, [-1, 3 * flat.shape[1]])


def _pool(side: Sentences, flat: tf.Tensor) -> tf.Tensor:
    # The values are from 0 up, so an empty sentence gives zeros.
    peak = tf.nn.relu(tf.math.unsorted_segment_max(flat, side.row, side.count))
    return pool(side.sum(flat), peak, tf.reduce_sum(side.mask, 1, keepdims=True))
