"""What networks need to know about a row of ids."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import tensorflow as tf

# A vector's number is one of 255 levels, which span 4 standard deviations to either side.
MIDDLE_LEVEL, LEVELS_PER_DEVIATION = 128, 32
LARGE_FROM_IDS = 500  # in a smaller category, each id has enough rows of its own


@dataclass(frozen=True)
class Layout:
    """A row is one int32 vector: each field's slots in turn, with ids into one table and 0 as
    padding. So rows are cheap to store, shuffle, select and join, whatever the task."""

    sizes: Sequence[int]  # ids per field
    slots: Sequence[int] = ()  # per field: 1, the default, or a list's greatest length
    ordered: Sequence[bool] = ()  # per field: whether its ids are the buckets of a number
    one_vocabulary: bool = False  # whether all fields use the same ids, as two sentences do
    vectors: Sequence[int] = ()  # the fields whose slots hold a vector's numbers, as levels

    def __post_init__(self) -> None:
        for name, default in (("slots", 1), ("ordered", False)):
            if not len(getattr(self, name)):
                object.__setattr__(self, name, [default] * len(self))

    def get_config(self) -> dict[str, Any]:
        """For Keras, which saves a layout with each model."""
        return {name: np.asarray(value).tolist() for name, value in asdict(self).items()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Layout:
        return cls(**config)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Each field's first id."""
        starts = np.cumsum([0, *self.sizes[:-1]], dtype=np.int32)
        return 1 + starts * (not self.one_vocabulary)

    @property
    def table_size(self) -> int:
        return int(self.offsets[-1] + self.sizes[-1])

    @cached_property
    def field_of_slot(self) -> np.ndarray:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.slots)

    @cached_property
    def is_category(self) -> np.ndarray:
        """For each field, whether it holds one id, and its ids have no order."""
        is_vector = np.isin(np.arange(len(self)), self.vectors)
        return (np.array(self.slots) == 1) & ~np.array(self.ordered, bool) & ~is_vector

    @cached_property
    def is_large(self) -> np.ndarray:
        """For each field, whether it holds one id out of many, as a user's or an item's does."""
        return self.is_category & (np.array(self.sizes) >= LARGE_FROM_IDS)

    @cached_property
    def unseen(self) -> np.ndarray:
        """For each slot, an id that stands for a value that training lacks."""
        return (self.offsets + 1)[self.field_of_slot]

    def join(self, ids: Any) -> tf.Tensor:
        """Rows [rows, slots] of each field's own ids, from 0 and padded with -1 → the table's."""
        ids = tf.cast(ids, tf.int32)
        return tf.where(ids < 0, 0, ids + self.offsets[self.field_of_slot])

    def ids_of(self, field: int) -> slice:
        return slice(self.offsets[field], self.offsets[field] + self.sizes[field])
