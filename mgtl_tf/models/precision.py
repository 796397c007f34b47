"""Lets training take its large matrix products in bfloat16, on CPUs that have instructions for it.

Weights stay float32, and so does all that runs outside an episode: metrics and exports.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import tensorflow as tf

LEAST_INPUTS, LEAST_OUTPUTS = 128, 256  # in a smaller product, converting eats the gain
ROW_MULTIPLE = 128  # oneDNN compiles a bfloat16 kernel for each shape, which outlasts the product
_is_mixed = ContextVar("is_mixed", default=False)


@cache
def bfloat16_pays() -> bool:
    cpu = Path("/proc/cpuinfo")
    has_it = cpu.exists() and "avx512_bf16" in cpu.read_text()
    return has_it and not tf.config.list_physical_devices("GPU")


@contextmanager
def mixed_precision() -> Iterator[None]:
    token = _is_mixed.set(bfloat16_pays())
    try:
        yield
    finally:
        _is_mixed.reset(token)


def product(values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """`values @ kernel`. Only the first axis of `values` may be of unknown length."""
    inputs, outputs = kernel.shape[-2:]
    if not _is_mixed.get() or inputs < LEAST_INPUTS or outputs < LEAST_OUTPUTS:
        return tf.matmul(values, kernel)
    values, kernel = tf.cast(values, tf.bfloat16), tf.cast(kernel, tf.bfloat16)
    if values.shape[0] is not None:
        return tf.cast(values @ kernel, tf.float32)
    rows = tf.shape(values)[0]
    padded = tf.pad(values, [[0, -rows % ROW_MULTIPLE], [0, 0]])
    return tf.cast((padded @ kernel)[:rows], tf.float32)
