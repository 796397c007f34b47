"""What networks need to know about a row of ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

# A vector's number is one of 255 levels, which span 4 standard deviations to either side.
MIDDLE_LEVEL, LEVELS_PER_DEVIATION = 128, 32


@dataclass(frozen=True)
class Layout:
    """A row is one int32 vector: each field's slots in turn, with ids into one table and 0 as
    padding. So rows are cheap to store, shuffle, select and join, whatever the task."""

    sizes: Sequence[int]  # ids per field
    slots: Sequence[int]  # 1, or a list's greatest length
    ordered: Sequence[bool]  # whether the ids are buckets of a number
    one_vocabulary: bool = False  # whether all fields use the same ids, as two sentences do
    vectors: Sequence[int] = ()  # the fields whose slots hold a vector's numbers, as levels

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

    def ids_of(self, field: int) -> slice:
        return slice(self.offsets[field], self.offsets[field] + self.sizes[field])
