"""String columns, with each distinct value held once."""

from typing import NamedTuple

import tensorflow as tf


class Strings(NamedTuple):
    """Row r holds `distinct[places[splits[r] : splits[r + 1]]]`.

    Cleaning and looking up a string costs a hundred times what moving its place does, and files
    repeat their values. So readers hand columns over in this form, and the export converts to it.
    """

    distinct: tf.Tensor
    places: tf.Tensor
    splits: tf.Tensor

    @classmethod
    def spec(cls) -> "Strings":
        return cls(*(tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.int32, tf.int32)))

    @classmethod
    def of_items(cls, items: tf.Tensor, splits: tf.Tensor) -> "Strings":
        distinct, places = tf.unique(items)
        return cls(distinct, places, tf.cast(splits, tf.int32))

    @classmethod
    def of_cells(cls, cells: tf.Tensor) -> "Strings":
        """From one value per row."""
        return cls.of_items(cells, tf.range(tf.size(cells) + 1))

    @classmethod
    def of_lists(cls, padded: tf.Tensor) -> "Strings":
        """From [rows, items], in which "" is no item."""
        is_item = padded != ""
        lengths = tf.reduce_sum(tf.cast(is_item, tf.int32), 1)
        splits = tf.pad(tf.cumsum(lengths), [[1, 0]])
        return cls.of_items(tf.gather_nd(padded, tf.where(is_item)), splits)

    @property
    def lengths(self) -> tf.Tensor:
        return self.splits[1:] - self.splits[:-1]

    def padded(self, per_value: tf.Tensor, slots: int, pad: int, last: bool = False) -> tf.Tensor:
        """[rows, slots] of each item's entry in `per_value`: a row's first items, or its `last`."""
        starts, ends = self.splits[:-1], self.splits[1:]
        items = (tf.maximum(starts, ends - slots) if last else starts)[:, None] + tf.range(slots)
        values = tf.pad(tf.gather(per_value, self.places), [[1, 0]], constant_values=pad)
        return tf.gather(values, (items + 1) * tf.cast(items < ends[:, None], tf.int32))
