"""Small parts that the networks share."""

import math
from collections.abc import Sequence
from itertools import pairwise

import keras
import tensorflow as tf

from mgtl_tf.models.precision import product

Embedded = dict[str, tf.Tensor]  # what a task's embeddings hand to its other networks


class Layer(keras.Layer):
    """A layer whose sizes are known up front, so it makes its weights in `__init__`."""

    def __init__(self) -> None:
        super().__init__()
        self.built = True

    def add_kernel(self, shape: Sequence[int], inputs: int, outputs: int) -> keras.Variable:
        """Glorot-uniform for a part of an `inputs` × `outputs` kernel."""
        limit = math.sqrt(6 / (inputs + outputs))
        return self.add_weight(
            shape, keras.initializers.RandomUniform(-limit, limit), name="kernel"
        )


class Dense(keras.layers.Dense):
    def call(self, values: tf.Tensor) -> tf.Tensor:
        return self.activation(tf.nn.bias_add(product(values, self.kernel), self.bias))


def dense(inputs: int, outputs: int, activation: str | None = None) -> Dense:
    layer = Dense(outputs, activation)
    layer.build((None, inputs))
    return layer


class Mlp(Layer):
    """ReLU layers from `widths[0]` inputs. With `logit`, a last linear unit follows them."""

    def __init__(self, widths: Sequence[int], logit: bool = False) -> None:
        super().__init__()
        self.hidden = [dense(inputs, outputs, "relu") for inputs, outputs in pairwise(widths)]
        self.last = dense(widths[-1], 1) if logit else None

    def features(self, values: tf.Tensor) -> tf.Tensor:
        for layer in self.hidden:
            values = layer(values)
        return values

    def call(self, values: tf.Tensor) -> tf.Tensor:
        values = self.features(values)
        return tf.squeeze(self.last(values), -1) if self.last else values
