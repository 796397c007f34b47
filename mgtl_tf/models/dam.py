"""Word embeddings and the Decomposable Attention matcher (Parikh et al., 2016)."""

from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.models.layers import Dense, Dropout, Embedded, Layer, Mlp

MATCH_SIGNALS = 10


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
        return tf.gather(tf.pad(per_word, [[1, 0], [0, 0]]), self.places + 1)

    def flat(self, grid: tf.Tensor) -> tf.Tensor:
        return tf.gather_nd(grid, self.cells)

    def sum(self, flat: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(flat, self.row, self.count)

    def mean_and_max(self, flat: tf.Tensor) -> tf.Tensor:
        """For values from 0 up; an empty sentence gives zeros."""
        mean = self.sum(flat) / tf.maximum(tf.reduce_sum(self.mask, 1, keepdims=True), 1)
        peak = tf.nn.relu(tf.math.unsorted_segment_max(flat, self.row, self.count))
        return tf.concat([mean, peak], 1)


def sides(embedded: Embedded) -> tuple[Sentences, Sentences]:
    return Sentences(embedded["premise"]), Sentences(embedded["hypothesis"])


def padded(embedded: Embedded) -> dict[str, tf.Tensor]:
    """The plain form that a user's encoder takes."""
    plain = {}
    for name, side in zip(("premise", "hypothesis"), sides(embedded), strict=True):
        plain |= {name: side.grid(embedded["vectors"]), f"{name}_mask": side.mask}
    return plain


class MeanWords(Layer):
    """The selector's and the discriminator's view of a pair: each sentence's mean vector."""

    def call(self, embedded: Embedded) -> tf.Tensor:
        means = [
            tf.sparse.segment_mean(
                embedded["vectors"], side.word, side.row, num_segments=side.count
            )
            for side in sides(embedded)
        ]
        return tf.concat(means, 1)


class DecomposableAttention(Layer):
    """Attend, compare, aggregate: `Embedded` → [1, rows, hidden].

    The attend network and the first compare layer run once per distinct word, since
    W·[a, Σ αb] = W₁a + Σ α(W₂b). The second compare layer runs on real tokens only.
    """

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.width = hidden
        self.attend = Mlp([width, hidden, hidden])
        self.compare_own = Dense(width, hidden)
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
        return self.aggregate(tf.concat(pooled, 1))[None]


def attention(scores: tf.Tensor, over: Sentences) -> tf.Tensor:
    # With nothing to attend to, the weights fall on padding, whose vectors are zero.
    return tf.nn.softmax(scores + (over.mask[:, None] - 1) * 1e9)


class MatchingAttention(Layer):
    """Decomposable Attention that is told what small data sets struggle to teach it.

    Attention starts from the words' cosine similarity. The compare step also sees a·β, |a−β|,
    and whether a word and its neighbours recur in the other sentence. Pooling is by mean and max.
    """

    def __init__(self, width: int, hidden: int, dropout: float, id_counts: Sequence[int]) -> None:
        super().__init__()
        self.width = hidden
        self.rarity = self.add_weight((len(id_counts), 1), "zeros", trainable=False, name="rarity")
        self.rarity.assign(1 - np.log1p(id_counts)[:, None] / np.log(2 + max(id_counts[1:])))
        self.sharpness = self.add_weight((), keras.initializers.Constant(1.0), name="sharpness")
        self.attend = Mlp([width, hidden // 2])
        self.compare = Mlp([4 * width + MATCH_SIGNALS, hidden, hidden])
        self.aggregate = Mlp([4 * hidden, hidden])
        self.dropout = Dropout(dropout)

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        (a, b), vectors = sides(embedded), embedded["vectors"]
        rarity = tf.gather(self.rarity.value, embedded["ids"])
        unit, keys = tf.math.l2_normalize(vectors, 1), self.attend(vectors)
        cosine = tf.matmul(a.grid(unit), b.grid(unit), transpose_b=True)
        scores = tf.matmul(a.grid(keys), b.grid(keys), transpose_b=True) * 0.2
        scores += 8 * self.sharpness * cosine
        same = tf.cast(a.places[:, :, None] == b.places[:, None], tf.float32) * a.mask[:, :, None]
        grids, pooled = (scores, cosine, same), []
        for side, other in ((a, b), (b, a)):
            own = tf.gather(vectors, side.word)
            aligned = side.flat(tf.matmul(attention(grids[0], other), other.grid(vectors)))
            signals = side.flat(_match_signals(*grids[1:], side.grid(rarity)[..., 0]))
            inputs = tf.concat([own, aligned, own * aligned, tf.abs(own - aligned), 2 * signals], 1)
            pooled.append(side.mean_and_max(self.compare(inputs)))
            grids = tuple(map(tf.linalg.matrix_transpose, grids))
        return self.aggregate(self.dropout(tf.concat(pooled, 1), training=training))[None]


def _match_signals(cosine: tf.Tensor, same: tf.Tensor, rarity: tf.Tensor) -> tf.Tensor:
    """[rows, own words, other words] → [rows, own words, MATCH_SIGNALS]."""
    recurs, nearest = tf.reduce_max(same, 2), tf.nn.relu(tf.reduce_max(cosine, 2))
    pair_recurs = tf.reduce_max(same * tf.pad(same, [[0, 0], [1, 0], [1, 0]])[:, :-1, :-1], 2)

    def shifted(values: tf.Tensor, by: int) -> tf.Tensor:
        return tf.pad(values, [[0, 0], [1, 1]])[:, 1 + by :][:, : tf.shape(values)[1]]

    neighbours = [shifted(values, by) for values in (recurs, nearest) for by in (-1, 1)]
    own = [recurs, nearest, rarity, rarity * (1 - recurs), pair_recurs, shifted(pair_recurs, 1)]
    return tf.stack(own + neighbours, -1)
