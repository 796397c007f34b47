"""A run's last layer: a predictor's outputs → the columns that `predict` adds.

Each starts with slope · outputs + shift, which holds the calibration.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from mgtl_tf.models.base import Layer


class Output(Layer):
    def __init__(self, slope: float, shift: Sequence[float]) -> None:
        super().__init__()
        self.slope, self.shift = slope, tf.constant(shift, tf.float32)

    def scaled(self, outputs: tf.Tensor) -> tf.Tensor:
        return self.slope * outputs + self.shift


class ProbabilityOutput(Output):
    def call(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"probability": tf.sigmoid(self.scaled(outputs)[:, 0])}


class NumberOutput(Output):
    def call(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"prediction": self.scaled(outputs)[:, 0]}


class ClassesOutput(Output):
    """`values` are what `prediction` holds for each of the `classes`, all of one type."""

    def __init__(
        self, slope: float, shift: Sequence[float], classes: Sequence[str], values: Sequence[Any]
    ) -> None:
        super().__init__(slope, shift)
        self.names = tuple(f"probability_{name}" for name in classes)
        dtype = {str: tf.string, bool: tf.bool, int: tf.int64, float: tf.float64}[type(values[0])]
        self.values = tf.constant(values, dtype)

    def call(self, outputs: tf.Tensor) -> dict[str, tf.Tensor]:
        logits = self.scaled(outputs)
        columns = tf.unstack(tf.nn.softmax(logits), len(self.names), axis=1)
        likeliest = tf.gather(self.values, tf.argmax(logits, 1))
        return {"prediction": likeliest} | dict(zip(self.names, columns, strict=True))
