"""Word embeddings and two attention matchers, on padded sentences. fast/dam.py has their twins."""

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.models.base import Embedded, Layer
from mgtl_tf.models.embeddings import Embeddings
from mgtl_tf.models.layers import dense, mlp

SIDES = ("premise", "hypothesis")
MATCH_SIGNALS = 10


def by_side(ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each row's premise and hypothesis. `tf.split` has no GPU kernel for int32."""
    half = (ids.shape[1] or tf.shape(ids)[1]) // 2
    return ids[:, :half], ids[:, half:]


class WordEmbeddings(Embeddings):
    """ids [rows, 2 × tokens], a premise and then a hypothesis, each padded with 0 → a dict.

    It holds `premise` [rows, tokens, width], with zeros as padding, `premise_mask` and
    `premise_ids` [rows, tokens], and the same for `hypothesis`.
    """

    def __init__(self, words: int, width: int, trainable: bool = True) -> None:
        super().__init__()
        initializer = keras.initializers.RandomNormal(stddev=width**-0.5)
        self.table = self.add_weight((words, width), initializer, trainable=trainable, name="table")

    def call(self, ids: tf.Tensor) -> Embedded:
        embedded: dict[str, tf.Tensor] = {}
        for name, words in zip(SIDES, by_side(tf.cast(ids, tf.int32)), strict=True):
            mask = tf.cast(words > 0, tf.float32)
            vectors = tf.gather(self.table.value, words) * mask[..., None]
            embedded |= {name: vectors, f"{name}_mask": mask, f"{name}_ids": words}
        return embedded


def attention(scores: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """A softmax over the other sentence's words. If it is empty, the weights fall on padding."""
    return tf.nn.softmax(scores + (mask[:, None] - 1) * 1e9)


class DecomposableAttention(Layer):
    """Attend, compare, aggregate (Parikh et al., 2016): embedded pairs → [rows, hidden]."""

    def __init__(self, width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.width = hidden
        self.attend = mlp([width, hidden, hidden])
        # The first compare layer on [a, β], as two blocks.
        self.compare_own = dense(width, hidden)
        self.compare_aligned = self.add_kernel((width, hidden), 2 * width, hidden)
        self.compare = mlp([hidden, hidden])
        self.aggregate = mlp([2 * hidden, hidden, hidden])
        self.dropout = keras.layers.Dropout(dropout)

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        sums = [self.compared(embedded, *sides) for sides in (SIDES, SIDES[::-1])]
        return self.aggregate(self.dropout(tf.concat(sums, 1), training=training))

    def compared(self, embedded: Embedded, side: str, other: str) -> tf.Tensor:
        """Σ G([a, β]) over one side's words a, where β is what a attends to in the other."""
        a, b = embedded[side], embedded[other]
        scores = tf.matmul(self.attend(a), self.attend(b), transpose_b=True)
        beta = attention(scores, embedded[f"{other}_mask"]) @ b
        compared = self.compare(tf.nn.relu(self.compare_own(a) + beta @ self.compare_aligned))
        return tf.reduce_sum(compared * embedded[f"{side}_mask"][..., None], 1)


class MatchingAttention(Layer):
    """Decomposable Attention that is told what small data sets struggle to teach it.

    Attention starts from the words' cosine similarity. The compare step also sees a·β, |a − β| and
    `match_signals`, and its second layer spans three words. Pooling is by mean and max.
    """

    def __init__(self, words: int, width: int, hidden: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.width = hidden
        self.sharpness = self.add_weight((), "ones", name="sharpness")
        self.rarity = self.add_weight((words, 1), "ones", trainable=False, name="rarity")
        self.attend = mlp([width, hidden // 2])
        self.compare = dense(4 * width + MATCH_SIGNALS, hidden, "relu")
        self.in_context = mlp([3 * hidden, hidden])
        self.aggregate = mlp([4 * hidden + 2, hidden])
        self.dropout = keras.layers.Dropout(dropout)

    def adapt(self, id_counts: np.ndarray) -> None:
        self.rarity.assign(1 - np.log1p(id_counts)[:, None] / np.log(2 + id_counts[1:].max()))

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        pooled = [self.compared(embedded, *sides, training) for sides in (SIDES, SIDES[::-1])]
        return self.aggregate(self.dropout(tf.concat(pooled, 1), training=training))

    def scores(self, keys: tf.Tensor, other_keys: tf.Tensor, cosine: tf.Tensor) -> tf.Tensor:
        return 0.2 * tf.matmul(keys, other_keys, transpose_b=True) + 8 * self.sharpness * cosine

    def compared(self, embedded: Embedded, side: str, other: str, training: bool) -> tf.Tensor:
        a, b, mask = embedded[side], embedded[other], embedded[f"{side}_mask"][..., None]
        ids, other_ids = embedded[f"{side}_ids"], embedded[f"{other}_ids"]
        cosine = tf.matmul(*(tf.math.l2_normalize(one, -1) for one in (a, b)), transpose_b=True)
        scores = self.scores(self.attend(a), self.attend(b), cosine)
        beta = attention(scores, embedded[f"{other}_mask"]) @ b
        same = tf.cast(ids[:, :, None] == other_ids[:, None], tf.float32) * mask
        signals = match_signals(cosine, same, tf.gather(self.rarity.value, ids)[..., 0])
        words = tf.concat([a, beta, a * beta, tf.abs(a - beta)], -1)
        words *= self.dropout(tf.ones_like(words[:, :1]), training=training)  # one mask a sentence
        compared = self.compare(tf.concat([words, 2 * signals], -1)) * mask
        padded = tf.pad(compared, [[0, 0], [1, 1], [0, 0]])
        three = tf.concat([compared, padded[:, :-2], padded[:, 2:]], -1)
        values = self.in_context(three) * mask
        return pool(tf.reduce_sum(values, 1), tf.reduce_max(values, 1), tf.reduce_sum(mask, 1))


def match_signals(cosine: tf.Tensor, same: tf.Tensor, rarity: tf.Tensor) -> tf.Tensor:
    """For each word: whether it recurs in the other sentence, how near the nearest is, how rare it
    is, and the like for its neighbours. [rows, own, other] → [rows, own, MATCH_SIGNALS]."""
    recurs, nearest = tf.reduce_max(same, 2), tf.nn.relu(tf.reduce_max(cosine, 2))
    pair_recurs = tf.reduce_max(same * tf.pad(same, [[0, 0], [1, 0], [1, 0]])[:, :-1, :-1], 2)

    def shifted(values: tf.Tensor, by: int) -> tf.Tensor:
        return tf.pad(values, [[0, 0], [1, 1]])[:, 1 + by :][:, : tf.shape(values)[1]]

    neighbours = [shifted(values, by) for values in (recurs, nearest) for by in (-1, 1)]
    own = [recurs, nearest, rarity, rarity * (1 - recurs), pair_recurs, shifted(pair_recurs, 1)]
    return tf.stack(own + neighbours, -1)


def pool(total: tf.Tensor, peak: tf.Tensor, length: tf.Tensor) -> tf.Tensor:
    """A sentence's mean, max and log length."""
    return tf.concat([total / tf.maximum(length, 1), peak, 2 * tf.math.log1p(length) - 5], 1)
