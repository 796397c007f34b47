"""A BERT-family encoder that does no work on padding, except inside attention.

A batch's tokens are kept as one matrix [tokens, width]. Only attention spreads them out by row.
"""

from typing import Any

import keras
import tensorflow as tf

from mgtl_tf.models.base import Layer, Model
from mgtl_tf.models.fast.pooling import placed
from mgtl_tf.models.layers import dense


class Block(Layer):
    """Self-attention and then a feed-forward layer, each added to its input and normalised."""

    def __init__(self, width: int, heads: int, inner: int, epsilon: float, dropout: float) -> None:
        super().__init__()
        self.heads, self.size, self.dropout = heads, width // heads, keras.layers.Dropout(dropout)
        self.projections = dense(width, 3 * width)  # queries, keys and values
        self.attended, self.attended_norm = dense(width, width), _norm(width, epsilon)
        self.widened = dense(width, inner, "gelu")
        self.narrowed, self.narrowed_norm = dense(inner, width), _norm(width, epsilon)

    def call(self, tokens: tf.Tensor, is_token: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`is_token` [rows, length] shows where the `tokens` stand."""
        grid = _by_row(self.projections(tokens), is_token)
        by_head = tf.reshape(grid, [*tf.unstack(tf.shape(is_token)), 3, self.heads, self.size])
        queries, keys, values = tf.unstack(tf.transpose(by_head, [2, 0, 3, 1, 4]), 3)
        attended = self._attention(queries, keys, is_token[:, None, None]) @ values
        attended = tf.reshape(tf.transpose(attended, [0, 2, 1, 3]), [-1, tokens.shape[1]])
        return self._fed(tokens, tf.gather(attended, _places(is_token)), training)

    def summary(self, tokens: tf.Tensor, is_token: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[rows, width]: what the block makes of one more token, the mean of each row's.

        With one query, no token needs a key or a value. The query goes back through the keys'
        kernel, and the values' kernel is applied to what it gathers.
        """
        grid, shape = _by_row(tokens, is_token), [-1, 3, self.heads, self.size]
        mean = tf.reduce_sum(grid, 1) / tf.math.count_nonzero(is_token, 1, True, tf.float32)
        to_query, to_key, to_value = tf.unstack(tf.reshape(self.projections.kernel, shape), 3, 1)
        # The keys' bias adds the same to every score.
        query_bias, _, value_bias = tf.unstack(tf.reshape(self.projections.bias, shape[1:]))
        query = tf.einsum("rw,whs->rhs", mean, to_query) + query_bias
        query = tf.einsum("rhs,whs->rhw", query, to_key)
        gathered = self._attention(query, grid, is_token[:, None]) @ grid
        attended = tf.einsum("rhw,whs->rhs", gathered, to_value) + value_bias
        return self._fed(mean, tf.reshape(attended, [-1, tokens.shape[1]]), training)

    def _attention(self, queries: tf.Tensor, keys: tf.Tensor, is_key: tf.Tensor) -> tf.Tensor:
        scores = tf.matmul(queries / self.size**0.5, keys, transpose_b=True)
        return tf.nn.softmax(scores + tf.where(is_key, 0.0, -1e9))

    def _fed(self, tokens: tf.Tensor, attended: tf.Tensor, training: bool) -> tf.Tensor:
        training = training and self.trainable
        attended = self.dropout(self.attended(attended), training=training)
        tokens = self.attended_norm(tokens + attended)
        fed = self.narrowed(self.widened(tokens))
        return self.narrowed_norm(tokens + self.dropout(fed, training=training))


class Bert(Model):
    """Token ids [rows, length], padded with -1 → each token's last hidden state. `segments` is 1
    where the second sentence stands. `load_bert` gives a pretrained one.

    Args:
        pieces: how many ids there are.
        width: of each hidden state.
        depth: how many `Block`s.
        heads: of each block's attention.
        inner: the units of each block's feed-forward layer.
        positions: the most tokens in a row.
        segments: how many a row can have. DistilBERT has 0: it does not tell them apart.
        epsilon: of layer normalisation.
        dropout: the share of hidden units that training drops.
    """

    def __init__(
        self,
        pieces: int,
        width: int,
        depth: int,
        heads: int,
        inner: int,
        positions: int = 512,
        segments: int = 2,
        epsilon: float = 1e-12,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        start = keras.initializers.TruncatedNormal(stddev=0.02)
        self.table = self.add_weight((pieces, width), start, name="table")
        self.positions = self.add_weight((positions, width), start, name="positions")
        self.segments = self.add_weight((segments, width), start) if segments else None
        self.norm = _norm(width, epsilon)
        self.blocks = [Block(width, heads, inner, epsilon, dropout) for _ in range(depth)]

    def call(
        self, ids: tf.Tensor, segments: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        """[rows, length, width], with zeros for padding."""
        return _by_row(self.through(len(self.blocks), ids, segments, training), ids >= 0)

    def summary(self, ids: tf.Tensor, segments: tf.Tensor, training: bool = False) -> tf.Tensor:
        """[rows, width], for which the last block costs next to nothing."""
        return self.summary_from(0, self.through(0, ids, segments), ids >= 0, training)

    def summary_from(
        self, depth: int, tokens: tf.Tensor, is_token: tf.Tensor, training: bool = False
    ) -> tf.Tensor:
        """The same from `tokens` that are `through` the first `depth` blocks."""
        for block in self.blocks[depth:-1]:
            tokens = block(tokens, is_token, training=training)
        return self.blocks[-1].summary(tokens, is_token, training)

    def freeze(self, blocks: int) -> None:
        """Holds the embeddings and the first `blocks` still, so no gradient goes through them."""
        for part in (self.table, self.positions, self.segments, self.norm, *self.blocks[:blocks]):
            if part is not None:
                part.trainable = False

    def through(
        self, depth: int, ids: tf.Tensor, segments: tf.Tensor | None, training: bool = False
    ) -> tf.Tensor:
        """[tokens, width], after the first `depth` blocks."""
        ids = tf.cast(ids, tf.int32)
        places = _places(is_token := ids >= 0)
        tokens = tf.gather(self.table.value, tf.gather(tf.reshape(ids, [-1]), places))
        tokens += tf.gather(self.positions.value, places % tf.shape(ids)[1])
        if self.segments is not None:
            segments = tf.zeros_like(ids) if segments is None else tf.cast(segments, tf.int32)
            tokens += tf.gather(self.segments.value, tf.gather(tf.reshape(segments, [-1]), places))
        tokens = self.norm(tokens)
        for block in self.blocks[:depth]:
            tokens = block(tokens, is_token, training=training)
        return tokens


def _by_row(tokens: tf.Tensor, is_token: tf.Tensor) -> tf.Tensor:
    """[rows, length, width], with zeros for padding."""
    grid = placed(tokens, _places(is_token), tf.size(is_token))
    return tf.reshape(grid, [*tf.unstack(tf.shape(is_token)), tokens.shape[1]])


def _places(is_token: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(tf.reshape(is_token, [-1]))[:, 0], tf.int32)


def _norm(width: int, epsilon: float) -> keras.Layer:
    layer = keras.layers.LayerNormalization(epsilon=epsilon)
    layer.build((None, width))
    return layer
