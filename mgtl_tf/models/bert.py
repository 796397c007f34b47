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
        self.heads, self.dropout = heads, keras.layers.Dropout(dropout)
        self.projections = dense(width, 3 * width)  # queries, keys and values
        self.attended, self.attended_norm = dense(width, width), _norm(width, epsilon)
        self.widened = dense(width, inner, "gelu")
        self.narrowed, self.narrowed_norm = dense(inner, width), _norm(width, epsilon)

    def call(self, tokens: tf.Tensor, is_token: tf.Tensor, training: bool = False) -> tf.Tensor:
        """`is_token` [rows, length] shows where the `tokens` stand."""
        attended = self.attended(self._attention(self.projections(tokens), is_token))
        tokens = self.attended_norm(tokens + self.dropout(attended, training=training))
        fed = self.narrowed(self.widened(tokens))
        return self.narrowed_norm(tokens + self.dropout(fed, training=training))

    def _attention(self, projected: tf.Tensor, is_token: tf.Tensor) -> tf.Tensor:
        width, (rows, length) = projected.shape[1] // 3, tf.unstack(tf.shape(is_token))
        places, size = _places(is_token), width // self.heads
        grid = tf.reshape(
            placed(projected, places, rows * length), [rows, length, 3, self.heads, size]
        )
        queries, keys, values = tf.unstack(tf.transpose(grid, [2, 0, 3, 1, 4]), 3)
        scores = tf.matmul(queries / size**0.5, keys, transpose_b=True)
        weights = tf.nn.softmax(scores + tf.where(is_token, 0.0, -1e9)[:, None, None])
        return tf.gather(
            tf.reshape(tf.transpose(weights @ values, [0, 2, 1, 3]), [-1, width]), places
        )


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
        self.norm, self.dropout = _norm(width, epsilon), keras.layers.Dropout(dropout)
        self.blocks = [Block(width, heads, inner, epsilon, dropout) for _ in range(depth)]

    def call(
        self, ids: tf.Tensor, segments: tf.Tensor | None = None, training: bool = False
    ) -> tf.Tensor:
        """[rows, length, width], with zeros for padding."""
        ids, width = tf.cast(ids, tf.int32), self.table.shape[1]
        places = _places(is_token := ids >= 0)
        tokens = tf.gather(self.table.value, tf.gather(tf.reshape(ids, [-1]), places))
        tokens += tf.gather(self.positions.value, places % tf.shape(ids)[1])
        if self.segments is not None:
            segments = tf.zeros_like(ids) if segments is None else tf.cast(segments, tf.int32)
            tokens += tf.gather(self.segments.value, tf.gather(tf.reshape(segments, [-1]), places))
        tokens = self.dropout(self.norm(tokens), training=training)
        for block in self.blocks:
            tokens = block(tokens, is_token, training=training)
        return tf.reshape(
            placed(tokens, places, tf.size(ids)), [tf.shape(ids)[0], tf.shape(ids)[1], width]
        )


def _places(is_token: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.where(tf.reshape(is_token, [-1]))[:, 0], tf.int32)


def _norm(width: int, epsilon: float) -> keras.Layer:
    layer = keras.layers.LayerNormalization(epsilon=epsilon)
    layer.build((None, width))
    return layer
