"""A pretrained encoder that reads both sentences of a pair as one sequence."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.models.base import Model
from mgtl_tf.models.bert import Bert
from mgtl_tf.models.dam import by_side
from mgtl_tf.models.transfer import Heads, TransferModel

SCORED_AT_ONCE = 32  # rows of like length, which bounds attention's memory and its padding


class CrossEncoder(TransferModel):
    """ids [rows, 2 × tokens] → logits [rows, outputs], from the encoder's `summary`.
    An id is a piece's plus 1, and each sentence is padded with 0.

    Args:
        bert: the encoder.
        first, separator: the ids of its pieces [CLS] and [SEP].
        outputs, domains: as in `CtrTower`. Each domain's head corrects a common one.
    """

    def __init__(
        self,
        bert: Bert,
        first: int,
        separator: int,
        outputs: int = 1,
        domains: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bert, self.first, self.separator = bert, first, separator
        self.width = bert.table.shape[1]
        self.heads = Heads([self.width], outputs, domains, common=True)

    def features(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        ids = tf.cast(ids, tf.int32)
        if training:
            return self._summary(ids, training)
        return _by_length(self._summary, ids, self.width)

    def has_base_of(self, other: CrossEncoder) -> bool:
        """Whether their frozen weights are the same. A warm start may bring others."""
        pairs = zip(self.bert.non_trainable_weights, other.bert.non_trainable_weights, strict=True)
        return all(np.array_equal(*pair) for pair in pairs)

    def joined(self, ids: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """`Bert`'s ids and segments for [CLS] premise [SEP] hypothesis [SEP]."""
        premise, hypothesis = by_side(ids - 1)
        one = tf.ones_like(ids[:, :1])
        parts = [self.first * one, premise, self.separator * one, hypothesis, self.separator * one]
        pieces = tf.concat(parts, 1)
        is_padding = tf.cast(pieces < 0, tf.int32)
        longest = tf.reduce_max(tf.reduce_sum(1 - is_padding, 1))
        order = tf.argsort(is_padding, stable=True)[:, :longest]
        return tf.gather(pieces, order, batch_dims=1), order > ids.shape[1] // 2 + 1

    def _summary(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        return self.bert.summary(*self.joined(ids), training)


class BlendedEncoders(Model):
    """ids → the outputs of `model` times its `share`, plus those of `other` times the rest. Their
    first `frozen` blocks are the same, and run once."""

    def __init__(self, model: CrossEncoder, other: CrossEncoder, share: float, frozen: int) -> None:
        super().__init__()
        self.model, self.other, self.share, self.frozen = model, other, share, frozen

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        features = _by_length(self._summaries, tf.cast(ids, tf.int32), 2 * self.model.width)
        own, others = tf.split(features, 2, 1)
        return self.share * self.model.heads(own) + (1 - self.share) * self.other.heads(others)

    def _summaries(self, ids: tf.Tensor) -> tf.Tensor:
        pieces, segments = self.model.joined(ids)
        tokens = self.model.bert.through(self.frozen, pieces, segments)
        berts = self.model.bert, self.other.bert
        return tf.concat([one.summary_from(self.frozen, tokens, pieces >= 0) for one in berts], 1)


def _by_length(score: Callable[[tf.Tensor], tf.Tensor], ids: tf.Tensor, width: int) -> tf.Tensor:
    """`score(ids)`, which is [rows, width], for a few rows of like length at a time."""
    order = tf.argsort(tf.math.count_nonzero(ids, 1, dtype=tf.int32), stable=True)

    def score_next(done: tf.Tensor) -> list[tf.Tensor]:
        rows = order[tf.shape(done)[0] :][:SCORED_AT_ONCE]
        return [tf.concat([done, score(tf.gather(ids, rows))], 0)]

    (scores,) = tf.while_loop(
        lambda done: tf.shape(done)[0] < tf.size(order),
        score_next,
        [tf.zeros([0, width])],
        [tf.TensorShape([None, width])],
    )
    return tf.gather(scores, tf.math.invert_permutation(order))
