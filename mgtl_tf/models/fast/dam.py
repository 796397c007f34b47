"""Twins of the layers in `models/dam.py` that do no work on padding or on a repeated word."""

import tensorflow as tf

from mgtl_tf.models.base import Embedded
from mgtl_tf.models.dam import SIDES, DecomposableAttention, WordEmbeddings, attention, by_side
from mgtl_tf.models.fast.gradients import custom_gradient
from mgtl_tf.models.fast.pooling import placed, pooled_mean, rows_or_zeros


class DistinctWords(WordEmbeddings):
    """Looks up each distinct word of a batch once.

    `vectors` [words, width] belong to `ids` [words]. Each sentence is [rows, longest] places in
    `vectors`, with -1 as padding.
    """

    def call(self, ids: tf.Tensor) -> Embedded:
        ids = tf.cast(ids, tf.int32)
        used = tf.where(ids > 0)
        distinct, places = tf.unique(tf.gather_nd(ids, used))
        places = tf.scatter_nd(used, places + 1, tf.shape(ids, tf.int64)) - 1
        embedded = {"ids": distinct, "vectors": tf.gather(self.table.value, distinct)}
        for name, sentence in zip(SIDES, by_side(places), strict=True):
            lengths = tf.reduce_sum(tf.cast(sentence >= 0, tf.int32), 1)
            embedded[name] = sentence[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        return embedded


class Sentences:
    """One side of a batch of pairs, as a padded grid and as a flat run of real tokens."""

    def __init__(self, places: tf.Tensor) -> None:
        self.places, self.count = places, tf.shape(places)[0]
        self.mask = tf.cast(places >= 0, tf.float32)
        self.cells = tf.where(places >= 0)
        self.row = tf.cast(self.cells[:, 0], tf.int32)
        self.word = tf.gather_nd(places, self.cells)

    def grid(self, per_word: tf.Tensor) -> tf.Tensor:
        """[words, width] → [rows, longest, width], with zeros as padding."""

        @custom_gradient
        def spread(values: tf.Tensor) -> tuple:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:  # which skips the padding
                return tf.math.unsorted_segment_sum(upstream, self.places, tf.shape(values)[0])

            return rows_or_zeros(values, self.places), gradient

        return spread(per_word)

    def flat(self, grid: tf.Tensor) -> tf.Tensor:
        """[rows, longest, width] → [tokens, width]."""

        @custom_gradient
        def pack(values: tf.Tensor) -> tuple:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:  # gathering beats scattering
                cells = self.row * tf.shape(values)[1] + tf.cast(self.cells[:, 1], tf.int32)
                return tf.reshape(placed(upstream, cells, tf.size(self.places)), tf.shape(values))

            return tf.gather_nd(values, self.cells), gradient

        return pack(grid)

    def sum(self, flat: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(flat, self.row, self.count)


def sides(embedded: Embedded) -> tuple[Sentences, Sentences]:
    return Sentences(embedded["premise"]), Sentences(embedded["hypothesis"])


def padded(embedded: Embedded) -> dict[str, tf.Tensor]:
    """The plain form that a user's encoder takes."""
    plain: dict[str, tf.Tensor] = {}
    for name, side in zip(SIDES, sides(embedded), strict=True):
        plain |= {name: side.grid(embedded["vectors"]), f"{name}_mask": side.mask}
    return plain


def sentence_means(embedded: Embedded) -> tf.Tensor:
    """Each side's mean word vector: [rows, 2 × width]."""
    vectors = embedded["vectors"]
    return tf.concat([pooled_mean(vectors, s.word, s.row, s.count) for s in sides(embedded)], 1)


class PackedAttention(DecomposableAttention):
    """The attend network and the first compare layer run once per distinct word, since
    W·[a, Σ αb] = W₁a + Σ α(W₂b). The second compare layer runs on real tokens only."""

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        (a, b), vectors = sides(embedded), embedded["vectors"]
        keys = self.attend(vectors)
        scores = tf.matmul(a.grid(keys), b.grid(keys), transpose_b=True)
        own, offered = self.compare_own(vectors), tf.matmul(vectors, self.compare_aligned)
        sums = []
        for side, other, rows in ((a, b, scores), (b, a, tf.linalg.matrix_transpose(scores))):
            aligned = side.flat(tf.matmul(attention(rows, other.mask), other.grid(offered)))
            sums.append(side.sum(self.compare(tf.nn.relu(tf.gather(own, side.word) + aligned))))
        return self.aggregate(self.dropout(tf.concat(sums, 1), training=training))
