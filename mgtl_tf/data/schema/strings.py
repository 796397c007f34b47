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
    def spec(cls) -> Strings:
        return cls(*(tf.TensorSpec([None], dtype) for dtype in (tf.string, tf.int32, tf.int32)))

    @classmethod
    def of_lists(cls, lists: tf.RaggedTensor) -> Strings:
        distinct, places = tf.unique(lists.values)
        return cls(distinct, places, tf.cast(lists.row_splits, tf.int32))

    @classmethod
    def of_cells(cls, cells: tf.Tensor) -> Strings:
        """From one value per row."""
        distinct, places = tf.unique(cells)
        return cls(distinct, places, tf.range(tf.size(cells) + 1))

    @property
    def items(self) -> tf.Tensor:
        return tf.gather(self.distinct, self.places)

    @property
    def lengths(self) -> tf.Tensor:
        return self.splits[1:] - self.splits[:-1]

    @property
    def rows(self) -> tf.Tensor:
        """Each item's row."""
        count = tf.size(self.places)
        return tf.cumsum(tf.math.bincount(self.splits[1:], minlength=count + 1))[:count]

    def only(self, kept: tf.Tensor) -> Strings:
        """Without the items where `kept` is false."""
        before = tf.pad(tf.cumsum(tf.cast(kept, tf.int32)), [[1, 0]])
        places = tf.gather(self.places, tf.where(kept)[:, 0])
        return Strings(self.distinct, places, tf.gather(before, self.splits))

    def without_empty(self) -> Strings:
        is_filled = self.distinct != ""
        return tf.cond(
            tf.reduce_all(is_filled),
            lambda: self,
            lambda: self.only(tf.gather(is_filled, self.places)),
        )

    def last(self, count: int) -> Strings:
        """Each row's last `count` items."""
        return self.only(
            tf.range(tf.size(self.places)) >= tf.gather(self.splits[1:], self.rows) - count
        )


class Lists(NamedTuple):
    """Row r's items stop at `ends[r]`. Shortening lists so moves none of their items."""

    strings: Strings
    ends: tf.Tensor

    @property
    def distinct(self) -> tf.Tensor:
        return self.strings.distinct

    @property
    def lengths(self) -> tf.Tensor:
        return self.ends - self.strings.splits[:-1]

    def padded(self, per_value: tf.Tensor, slots: int, pad: int, last: bool = False) -> tf.Tensor:
        """[rows, slots] of each item's entry in `per_value`: a row's first items, or its `last`."""
        starts, ends = self.strings.splits[:-1], self.ends
        items = (tf.maximum(starts, ends - slots) if last else starts)[:, None] + tf.range(slots)
        values = tf.pad(tf.gather(per_value, self.strings.places), [[1, 0]], constant_values=pad)
        return tf.gather(values, (items + 1) * tf.cast(items < ends[:, None], tf.int32))
