"""The three networks for sentence pairs. A row is a premise's word ids and then a hypothesis's,
each padded with 0 to the same length.

    model = Dam(words=20_000, width=50)
    model.embeddings.table.assign(glove)        # optional
    model.compile(LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
    model.fit(ids, entailed)
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from mgtl_tf.models import dam
from mgtl_tf.models.base import Embedded, Model
from mgtl_tf.models.fast import dam as fast
from mgtl_tf.models.fast.matcher import PackedMatchingAttention
from mgtl_tf.models.layers import dense, mlp
from mgtl_tf.models.transfer import Heads, RowSelector, TransferModel, UserBackbone


class Dam(TransferModel):
    """The Decomposable Attention model: ids [rows, 2 × tokens] → logits [rows, outputs].

    Args:
        words: how many ids there are, counting 0.
        width: of each word's vector.
        hidden: the units of each layer.
        head_layers, outputs, domains, common_head: as in `CtrTower`.
        dropout: the share of the compared features that training drops.
        match_signals: whether to use `MatchingAttention`, which needs `adapt`.
        train_vectors: whether training changes the words' vectors.
        backbone: a layer from the embedded sentences to features, in place of the attention.
        packed: whether to use the twins in `fast/`, which skip the padding.
    """

    def __init__(
        self,
        words: int,
        width: int = 300,
        hidden: int = 200,
        head_layers: Sequence[int] = (),
        outputs: int = 1,
        domains: int = 1,
        common_head: bool = False,
        dropout: float = 0.0,
        match_signals: bool = False,
        train_vectors: bool = True,
        backbone: keras.Layer | None = None,
        packed: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        embeddings = fast.DistinctWords if packed else dam.WordEmbeddings
        self.embeddings = embeddings(words, width, train_vectors)
        if backbone is not None:
            sample = self.embeddings(tf.ones([2, 4], tf.int32))
            self.backbone = UserBackbone(backbone, sample, fast.padded if packed else None)
        elif match_signals:
            matcher = PackedMatchingAttention if packed else dam.MatchingAttention
            self.backbone = matcher(words, width, hidden, dropout)
        else:
            attention = fast.PackedAttention if packed else dam.DecomposableAttention
            self.backbone = attention(width, hidden, dropout)
        self.heads = Heads([self.backbone.width, *head_layers], outputs, domains, common_head)


class PairDiscriminator(Model):
    """What a `Dam`'s embeddings give → a logit [rows, 1], high for the target's rows. It is an MLP
    on each sentence's mean word vector."""

    def __init__(
        self, width: int = 300, layers: Sequence[int] = (32,), packed: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        widths, self.packed = [2 * width, *layers], packed
        self.hidden, self.last = mlp(widths), dense(widths[-1], 1)

    def features(self, embedded: Embedded) -> tf.Tensor:
        """The last hidden layer."""
        if self.packed:
            return self.hidden(fast.sentence_means(embedded))
        means = [
            tf.reduce_sum(embedded[side], 1)
            / tf.maximum(tf.reduce_sum(embedded[f"{side}_mask"], 1, keepdims=True), 1)
            for side in dam.SIDES
        ]
        return self.hidden(tf.concat(means, 1))

    def call(self, embedded: Embedded) -> tf.Tensor:
        return self.last(self.features(embedded))


class PairSelector(RowSelector):
    """ids [rows, 2 × tokens] → the logit [rows, 1] of keeping each pair. It is a discriminator's
    network on word vectors of its own."""

    def __init__(
        self,
        words: int,
        width: int = 300,
        layers: Sequence[int] = (16,),
        train_vectors: bool = True,
        sources: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(sources, **kwargs)
        self.embeddings = fast.DistinctWords(words, width, train_vectors)
        self.network = PairDiscriminator(width, layers, packed=True)
