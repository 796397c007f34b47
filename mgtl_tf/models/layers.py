"""Dense layers that hold several independent members side by side."""

import math
from collections.abc import Sequence
from itertools import pairwise

import keras
import tensorflow as tf

Embedded = dict[str, tf.Tensor]  # what a task's embeddings hand to its other networks


class Layer(keras.Layer):
    """A layer whose sizes are known up front, so it makes its weights in `__init__`."""

    def __init__(self) -> None:
        super().__init__()
        self.built = True

    def add_kernel(self, shape: Sequence[int], inputs: int, outputs: int) -> keras.Variable:
        """Glorot-uniform for one member's `inputs` × `outputs`."""
        limit = math.sqrt(6 / (inputs + outputs))
        return self.add_weight(
            shape, keras.initializers.RandomUniform(-limit, limit), name="kernel"
        )


class Dense(Layer):
    """[members, rows, inputs] → [members, rows, outputs], or the same without `members`."""

    def __init__(self, inputs: int, outputs: int, members: int = 1) -> None:
        super().__init__()
        self.kernel = self.add_kernel((members, inputs, outputs), inputs, outputs)
        self.bias = self.add_weight((members, 1, outputs), "zeros", name="bias")

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        members, width, outputs = self.kernel.shape
        if members > 1:
            return tf.matmul(inputs, self.kernel) + self.bias
        # The two-dimensional ops are the ones that TensorFlow tunes and fuses.
        flat = tf.matmul(tf.reshape(inputs, [-1, width]), tf.reshape(self.kernel, [width, outputs]))
        flat = tf.nn.bias_add(flat, tf.reshape(self.bias, [outputs]))
        return flat if inputs.shape.rank == 2 else flat[None]


class Mlp(Layer):
    """ReLU layers from `widths[0]` inputs. With `logit`, a last linear unit follows them."""

    def __init__(self, widths: Sequence[int], members: int = 1, logit: bool = False) -> None:
        super().__init__()
        self.hidden = [Dense(inputs, outputs, members) for inputs, outputs in pairwise(widths)]
        self.last = Dense(widths[-1], 1, members) if logit else None

    def call(self, values: tf.Tensor) -> tf.Tensor:
        for layer in self.hidden:
            values = tf.nn.relu(layer(values))
        return tf.squeeze(self.last(values), -1) if self.last else values


class Dropout(Layer):
    """Members share one mask: drawing random numbers costs as much as a small layer."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self.seeds = rate, keras.random.SeedGenerator()

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and self.rate):
            return values
        draws = keras.random.uniform(tf.shape(values)[-2:], seed=self.seeds)
        return values * (tf.cast(draws >= self.rate, tf.float32) / (1 - self.rate))
