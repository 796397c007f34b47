"""Cells that can be read in two ways, as `1.200` and `01/02/2024` can."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf


class Readings(NamedTuple):
    """Both are [2, cells]. Reading 0 has a decimal point, or the day first. Reading 1 has a
    decimal comma, or the month first."""

    values: Any  # float64
    valid: Any

    @property
    def readable(self) -> tf.Tensor:
        return tf.reduce_any(self.valid, 0)

    @property
    def ambiguous(self) -> tf.Tensor:
        return tf.reduce_all(self.valid, 0) & (tf.abs(self.values[0] - self.values[1]) > 0)

    @property
    def proven(self) -> set[int]:
        """The readings that some cell has as its only one."""
        valid = np.asarray(self.valid)
        return {n for n in (0, 1) if (valid[n] & ~valid[1 - n]).any()}

    def chosen(self, reading: int) -> tf.Tensor:
        """Cells that lack that reading have the other."""
        return tf.where(self.valid[reading], self.values[reading], self.values[1 - reading])


def has_custom(text: tf.Tensor) -> tf.Tensor:
    """The cells that convention gives reading 0, as it does `1.200` and `01.02.2024`."""
    return tf.strings.regex_full_match(text, r"\D*\d+\.\d.*")
