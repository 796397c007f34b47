"""Lets training take its large matrix products in bfloat16, on CPUs that have instructions for it.

Weights stay float32, and so do metrics and exports.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import keras
import tensorflow as tf

from mgtl_tf.models.base import register, sublayers

LEAST_INPUTS, LEAST_OUTPUTS = 128, 256  # in a smaller product, converting eats the gain
ROW_MULTIPLE = 128  # oneDNN compiles a bfloat16 kernel for each shape, and keeps it


def is_large(inputs: int, outputs: int) -> bool:
    return inputs >= LEAST_INPUTS and outputs >= LEAST_OUTPUTS


@cache
def bfloat16_pays() -> bool:
    cpu = Path("/proc/cpuinfo")
    has_it = cpu.exists() and "avx512_bf16" in cpu.read_text()
    return has_it and not tf.config.list_physical_devices("GPU")


class Mixed:
    """A layer whose large products are in bfloat16 while its `bfloat16` is set."""

    bfloat16 = False

    def product(self, values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        """`values @ kernel`. Only the first axis of `values` may be of unknown length."""
        if not (self.bfloat16 and is_large(*kernel.shape[-2:])):
            return tf.matmul(values, kernel)
        values, kernel = tf.cast(values, tf.bfloat16), tf.cast(kernel, tf.bfloat16)
        if values.shape[0] is not None:
            return tf.cast(values @ kernel, tf.float32)
        rows = tf.shape(values)[0]
        # `pad`, and a slice's gradient, are far slower in bfloat16 than joining and splitting.
        spare = tf.zeros([-rows % ROW_MULTIPLE, values.shape[1]], tf.bfloat16)
        product, _ = tf.split(tf.concat([values, spare], 0) @ kernel, [rows, -1])
        return tf.cast(tf.ensure_shape(product, [None, kernel.shape[1]]), tf.float32)


@register
class MixedDense(Mixed, keras.layers.Dense):
    def call(self, values: tf.Tensor) -> tf.Tensor:
        return self.activation(tf.nn.bias_add(self.product(values, self.kernel), self.bias))


@contextmanager
def in_bfloat16(layers: Iterable[keras.Layer]) -> Iterator[None]:
    """Graphs that are traced here take these layers' large products in bfloat16, if that pays."""
    mixed = [part for layer in layers for part in sublayers(layer, Mixed)]
    try:
        for part in mixed:
            part.bfloat16 = bfloat16_pays()
        yield
    finally:
        for part in mixed:
            part.bfloat16 = False
