"""Layers that serve several towers at once, in batched products: far fewer ops to trace and run.

Values have the towers along their first axis. Each weight is the towers' own, joined along its
last axis, so it has the same fields and ids in the same places as a single tower's.
"""

import keras
import tensorflow as tf

from mgtl_tf.models.base import Layer


def by_tower(joined: tf.Tensor, towers: int) -> tf.Tensor:
    """[…, towers · n] → [towers, all other axes as one, n]."""
    return tf.transpose(tf.reshape(joined, [-1, towers, joined.shape[-1] // towers]), [1, 0, 2])


class PackedDense(Layer):
    """[towers, rows, inputs] → [towers, rows, outputs]."""

    def __init__(self, towers: int, inputs: int, outputs: int, activation: str | None) -> None:
        super().__init__()
        self.towers, self.activation = towers, keras.activations.get(activation)
        self.kernel = self.add_kernel((inputs, towers * outputs), inputs, outputs)
        self.bias = self.add_weight((towers * outputs,), "zeros")
        self._final: tf.Variable | None = None

    def precompute(self) -> None:
        self._final = tf.Variable(by_tower(self.kernel, self.towers), trainable=False)

    def call(self, values: tf.Tensor) -> tf.Tensor:
        kernel = by_tower(self.kernel, self.towers) if self._final is None else self._final
        return self.activation(values @ kernel + tf.reshape(self.bias, [self.towers, 1, -1]))


class Crosses(Layer):
    """x → x + x ⊙ (x · down · up + bias), where x is all the fields' vectors of one tower and row.
    It is DCN-V2's cross layer of low `rank` (Wang et al., 2021)."""

    GAIN = 3  # vectors start small, and their products smaller still

    def __init__(self, towers: int, fields: int, width: int, rank: int) -> None:
        super().__init__()
        self.towers = towers
        self.down = self.add_kernel((fields, width, towers * rank), fields * width, rank)
        self.up = self.add_kernel((fields, width, towers * rank), rank, fields * width)
        self.bias = self.add_weight((fields, width, towers), "zeros")

    def call(self, values: tf.Tensor) -> tf.Tensor:
        down, up, bias = (by_tower(one, self.towers) for one in (self.down, self.up, self.bias))
        # A column of ones lets the product add 1 and the bias too, which saves two passes.
        gate = tf.concat([self.GAIN * up, 1 + self.GAIN * bias], 2)
        low = tf.pad(values @ down, [[0, 0], [0, 0], [0, 1]], constant_values=1)
        return values * tf.matmul(low, gate, transpose_b=True)
