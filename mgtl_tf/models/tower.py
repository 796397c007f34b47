"""The click model's shared layers, and the scorer that selector and discriminator are."""

from collections.abc import Collection, Sequence

import keras
import tensorflow as tf

from mgtl_tf.models.embeddings import Arrangement, FieldEmbeddings, FirstLayer, Priors
from mgtl_tf.models.layers import Embedded, Layer, Mlp


class Tower(Layer):
    """`Embedded` → [rows, width]."""

    def __init__(self, shape: Arrangement, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.width = widths[-1]
        self.first, self.rest = FirstLayer(shape, widths[0]), Mlp(widths)
        self.dropout = keras.layers.Dropout(dropout)

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        return self.rest(self.dropout(tf.nn.relu(self.first(embedded)), training=training))


class Scorer(Layer):
    """`Embedded` → one logit per row. With no `widths` it is a sum of one term per field."""

    def __init__(
        self, shape: Arrangement, widths: Sequence[int], hidden: Collection[int] = ()
    ) -> None:
        super().__init__()
        self.first = FirstLayer(shape, widths[0] if widths else 1, hidden)
        self.rest = Mlp(widths, logit=True) if widths else None

    def features(self, embedded: Embedded) -> tf.Tensor:
        """The last hidden layer."""
        values = self.first(embedded)
        return self.rest.features(tf.nn.relu(values)) if self.rest else values

    def call(self, embedded: Embedded) -> tf.Tensor:
        values = self.first(embedded)
        return self.rest(tf.nn.relu(values)) if self.rest else values[:, 0]


class Selector(Layer):
    """ids → one logit per row, on embeddings of its own. Their penalty joins `losses`."""

    def __init__(self, shape: Arrangement, widths: Sequence[int], priors: Priors) -> None:
        super().__init__()
        self.embeddings, self.scorer = FieldEmbeddings(shape, priors), Scorer(shape, widths)
        if not widths:
            # Every row starts with the same score, so none is dropped by an accident of birth.
            self.embeddings.table.assign(tf.zeros_like(self.embeddings.table))

    def call(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        embedded = self.embeddings(ids, training=training)
        if "penalty" in embedded:
            self.add_loss(embedded["penalty"])
        return self.scorer(embedded)
