"""Word embeddings and the Decomposable Attention matcher (Parikh et al., 2016)."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from mgtl_tf.models.layers import Embedded, Layer, Mlp, dense
from mgtl_tf.models.pooling import placed, pooled_mean, rows_or_zeros


class WordEmbeddings(Layer):
    """Looks up each distinct word of a batch once.

    `vectors` [words, width] belong to `ids` [words]. Each sentence is [rows, longest] places in
    `vectors`, with -1 as padding.
    """

    def __init__(self, vectors: np.ndarray, trainable: bool) -> None:
        super().__init__()
        self.table = self.add_weight(vectors.shape, "zeros", trainable=trainable, name="table")
        self.table.assign(vectors)

    def call(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        used = tf.where(ids > 0)
        distinct, places = tf.unique(tf.gather_nd(ids, used))
        places = tf.scatter_nd(used, places + 1, tf.shape(ids, tf.int64)) - 1
        embedded = {"ids": distinct, "vectors": tf.gather(self.table.value, distinct)}
        for name, sentence in zip(("premise", "hypothesis"), tf.split(places, 2, 1), strict=True):
            lengths = tf.reduce_sum(tf.cast(sentence >= 0, tf.int32), 1)
            embedded[name] = sentence[:, : tf.maximum(tf.reduce_max(lengths), 1)]
        return embedded

    def expect(self, id_counts: np.ndarray) -> None:
        """Words have no prior that depends on how often they occur."""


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

        @tf.custom_gradient
        def spread(values: tf.Tensor) -> tuple:
            def gradient(upstream: tf.Tensor) -> tf.Tensor:  # which skips the padding
                return tf.math.unsorted_segment_sum(upstream, self.places, tf.shape(values)[0])

            return rows_or_zeros(values, self.places), gradient

        return spread(per_word)

    def flat(self, grid: tf.Tensor) -> tf.Tensor:
        """[rows, longest, width] → [tokens, width]."""

        @tf.custom_gradient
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
    for name, side in zip(("premise", "hypothesis"), sides(embedded), strict=True):
        plain |= {name: side.grid(embedded["vectors"]), f"{name}_mask": side.mask}
    return plain


class PairScorer(Layer):
    """The selector and the discriminator: an MLP on each sentence's mean word vector."""

    def __init__(self, width: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.mlp = Mlp([2 * width, *widths], logit=True)

    def features(self, embedded: Embedded) -> tf.Tensor:
        """The last hidden layer."""
        return self.mlp.features(self._means(embedded))

    def call(self, embedded: Embedded) -> tf.Tensor:
        return self.mlp(self._means(embedded))

    def _means(self, embedded: Embedded) -> tf.Tensor:
        vectors = embedded["vectors"]
        means = [pooled_mean(vectors, side.word, side.row, side.count) for side in sides(embedded)]
        return tf.concat(means, 1)


class DecomposableAttention(Layer):
    """Attend, compare, aggregate: `Embedded` → [rows, hidden].

    The attend network and the first compare layer run once per distinct word, since
    W·[a, Σ αb] = W₁a + Σ α(W₂b). The second compare layer runs on real tokens only.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.width = hidden
        self.attend = Mlp([width, hidden, hidden])
        self.compare_own = dense(width, hidden)
        self.compare_aligned = self.add_kernel((width, hidden), 2 * width, hidden)
        self.compare = Mlp([hidden, hidden])
        self.aggregate = Mlp([2 * hidden, hidden, hidden])

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        (a, b), vectors = sides(embedded), embedded["vectors"]
        keys = self.attend(vectors)
        scores = tf.matmul(a.grid(keys), b.grid(keys), transpose_b=True)
        own, offered = self.compare_own(vectors), tf.matmul(vectors, self.compare_aligned)
        pooled = []
        for side, other, rows in ((a, b, scores), (b, a, tf.linalg.matrix_transpose(scores))):
            aligned = side.flat(tf.matmul(attention(rows, other), other.grid(offered)))
            pooled.append(side.sum(self.compare(tf.nn.relu(tf.gather(own, side.word) + aligned))))
        return self.aggregate(tf.concat(pooled, 1))


def attention(scores: tf.Tensor, over: Sentences) -> tf.Tensor:
    # With nothing to attend to, the weights fall on padding, whose vectors are zero.
    return tf.nn.softmax(scores + (over.mask[:, None] - 1) * 1e9)
