"""A batch of encoded rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

TARGET = 0  # its domain index; the sources follow from 1
DROPPED_WEIGHT = -1.0  # marks a source row that a method does not keep: see `Store.marking`
FOLDS = 2  # into which the validation rows are parted


class Rows(NamedTuple):
    """NumPy arrays or tensors, with rows along the first axis."""

    ids: Any  # int32 [rows, slots]
    label: Any  # float32: 0 or 1, the number of a class, or an amount
    weight: Any  # float32; 0 where a target row has no label
    domain: Any  # int32
    context: Any  # int32 [rows, fields]: see `Context`. It is for the selector alone.

    def take(self, rows: Any) -> Rows:
        if tf.is_tensor(self.ids):
            return Rows(*(tf.gather(part, rows) for part in self))
        return Rows(*(part[rows] for part in self))

    def where(self, wanted: Any) -> Rows:
        return self.take(tf.where(wanted)[:, 0] if tf.is_tensor(self.ids) else wanted)

    def kept(self) -> Rows:
        return self.where(self.weight != DROPPED_WEIGHT)

    def as_target(self) -> Rows:
        """The rows as if the target's, so that they train the head that will serve it."""
        return self._replace(domain=self.domain * TARGET)

    def in_folds(self, folds: np.ndarray) -> Rows:
        """Validation rows with their fold f noted as the domain −1 − f, to be mixed with others."""
        return self._replace(domain=np.int32(-1 - folds))

    def out_of_folds(self) -> Rows:
        """Rows that were `in_folds` are the target's again."""
        return self._replace(domain=tf.maximum(self.domain, TARGET))

    def for_each_fold(self) -> Rows:
        """The rows once for each fold, whose own rows then weigh 0."""
        is_other = self.domain != -1 - np.arange(FOLDS, dtype=np.int32)[:, None]
        weight = tf.reshape(self.weight * tf.cast(is_other, tf.float32), [-1])
        return Rows.join([self.out_of_folds()] * FOLDS)._replace(weight=weight)

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        concat = tf.concat if tf.is_tensor(parts[0].ids) else np.concatenate
        return Rows(*(concat(columns, 0) for columns in zip(*parts, strict=True)))
