"""Dense layers, already built."""

from collections.abc import Sequence
from itertools import pairwise

import keras

from mgtl_tf.models.fast.precision import MixedDense, is_large
from mgtl_tf.models.packed import PackedDense


def dense(inputs: int, outputs: int, activation: str | None = None, towers: int = 1) -> keras.Layer:
    """For several `towers`, it reads and gives [towers, rows, units]."""
    if towers > 1:
        return PackedDense(towers, inputs, outputs, activation)
    layer = (MixedDense if is_large(inputs, outputs) else keras.layers.Dense)(outputs, activation)
    layer.build((None, inputs))
    return layer


def mlp(widths: Sequence[int], outputs: int = 0, towers: int = 1) -> keras.Sequential:
    """ReLU layers from `widths[0]` inputs on, then a linear layer if `outputs` are wanted."""
    layers = [dense(before, after, "relu", towers) for before, after in pairwise(widths)]
    layers += [dense(widths[-1], outputs, towers=towers)] if outputs else []
    stack = keras.Sequential(layers or [keras.layers.Identity()])
    stack.built = True  # building it would fix the rank of its input, and trace it once more
    return stack
