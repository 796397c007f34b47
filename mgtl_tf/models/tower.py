"""The layers that read a table's embedded fields."""

from collections.abc import Collection, Sequence

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Embedded, Layer
from mgtl_tf.models.fast.dropout import ByteDropout
from mgtl_tf.models.fast.folding import FoldedDense
from mgtl_tf.models.layers import dense, mlp


class FieldDense(Layer):
    """[rows, fields, width] → W · (all fields' vectors) + b, blind to the `hidden` fields."""

    def __init__(
        self, layout: Layout, width: int, units: int, hidden: Collection[int] = ()
    ) -> None:
        super().__init__()
        self.dense = dense(len(layout) * width, units)
        self.visible = np.array([[field not in hidden] for field in range(len(layout))], np.float32)

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        vectors = vectors if self.visible.all() else vectors * self.visible
        return self.dense(tf.reshape(vectors, [-1, self.dense.kernel.shape[0]]))


def first_layer(
    layout: Layout, width: int, units: int, fold: bool, hidden: Collection[int] = ()
) -> Layer:
    return (FoldedDense if fold else FieldDense)(layout, width, units, hidden)


class Tower(Layer):
    """Embedded fields → features [rows, layers[-1]], by ReLU layers. Dropout follows the first."""

    def __init__(
        self,
        layout: Layout,
        width: int,
        layers: Sequence[int],
        dropout: float,
        fold: bool = False,
        towers: int = 1,
    ) -> None:
        super().__init__()
        self.width = layers[-1]
        if towers > 1:
            self.first = dense(len(layout) * width, layers[0], towers=towers)
        else:
            self.first = first_layer(layout, width, layers[0], fold)
        self.rest = mlp(layers, towers=towers)
        self.dropout = ByteDropout(dropout)

    def call(self, embedded: Embedded, training: bool = False) -> tf.Tensor:
        return self.rest(self.dropout(tf.nn.relu(self.first(embedded)), training=training))
