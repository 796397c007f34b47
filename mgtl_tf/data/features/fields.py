"""Clean cells → ids. Core TensorFlow ops only: training and the export run this same code."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import LEVELS_PER_DEVIATION, MIDDLE_LEVEL
from mgtl_tf.data.schema.spelling import fingerprints

Clean = Mapping[str, Any]  # by column: what `Column.clean` gives; lists and text as `Lists`
PAD = -1
DAY = 86_400  # seconds
ANONYMOUS_ROWS = 20  # a value that fewer rows share may be one person's, and is never shown


@dataclass
class Field(ABC):
    """One input of a network. Its ids are 0 for missing, then 1 … size - 1."""

    column: str

    slots = 1
    ordered = False

    @property
    def name(self) -> str:
        return self.column

    @property
    def columns(self) -> set[str]:
        """All that it reads."""
        return {self.column}

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def ids(self, clean: Clean) -> tf.Tensor:
        """Shape [rows, slots], with PAD in unused slots."""

    @abstractmethod
    def describe(self, id: int) -> str: ...


@dataclass
class Buckets(Field):
    edges: Sequence[float]
    whole: bool = False  # whether training saw whole numbers only

    ordered = True

    @property
    def size(self) -> int:
        return len(self.edges) + 2

    def ids(self, clean: Clean) -> tf.Tensor:
        values = clean[self.column]
        buckets = tf.searchsorted(tf.constant(self.edges, values.dtype), values, side="right") + 1
        missing = tf.math.is_nan(values) if values.dtype.is_floating else tf.equal(values, 0)
        return tf.where(missing, 0, buckets)[:, None]

    def describe(self, id: int) -> str:
        return self.span(id, id) if id else "(missing)"

    def span(self, first: int, last: int) -> str:
        low = self.edges[first - 2] if first > 1 else -math.inf
        high = self.edges[last - 1] if last <= len(self.edges) else math.inf
        if step := self._step:
            low, high = np.ceil(low / step) * step, (np.ceil(high / step) - 1) * step
        if math.isinf(low):
            return "any" if math.isinf(high) else f"up to {self._show(high)}"
        if math.isinf(high):
            return f"{self._show(low)} and over"
        return self._show(low) if low == high else f"{self._show(low)} to {self._show(high)}"

    @property
    def _step(self) -> int:
        """Of which all values are multiples, or 0."""
        return int(self.whole)

    def _show(self, edge: float) -> str:
        return f"{edge:.6g}"


@dataclass
class Dates(Buckets):
    @cached_property
    def _step(self) -> int:  # type: ignore[override]
        """Edges between whole days lie at noon or at midnight."""
        return DAY * all(edge % (DAY // 2) == 0 for edge in self.edges)

    def _show(self, edge: float) -> str:
        text = str(np.datetime64(int(edge) // 60, "m"))
        return text[:10] if self._step else text.replace("T", " ")


@dataclass
class Clock(Field):
    """The hour or the weekday of a timestamp, in UTC."""

    part: Literal["hour", "weekday"]

    @property
    def name(self) -> str:
        return f"{self.column} ({self.part})"

    @property
    def size(self) -> int:
        return 1 + (24 if self.part == "hour" else 7)

    def ids(self, clean: Clean) -> tf.Tensor:
        seconds = clean[self.column]
        value = seconds // 3600 % 24 if self.part == "hour" else seconds // DAY % 7
        return tf.where(tf.equal(seconds, 0), 0, tf.cast(value, tf.int32) + 1)[:, None]

    def describe(self, id: int) -> str:
        days = ["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"]  # 1970 began on a Thursday
        return "(missing)" if id == 0 else f"{id - 1}:00" if self.part == "hour" else days[id - 1]


@dataclass
class Category(Field):
    """Ids 1 … hash_buckets hold whatever is not in `keys`, which follow them.

    `keys` are the values' fingerprints, and are all that a run stores of them.
    """

    keys: Sequence[int] = field(repr=False)
    hash_buckets: int
    # By id, the values that ANONYMOUS_ROWS share, for the report. They are not stored.
    names: Mapping[int, str] = field(default_factory=dict, repr=False, kw_only=True)

    @property
    def size(self) -> int:
        return 1 + self.hash_buckets + len(self.keys)

    @cached_property
    def table(self) -> tf.lookup.StaticHashTable:
        ids = np.r_[0, 1 + self.hash_buckets : self.size].astype(np.int32)
        with tf.init_scope():
            keys = np.array([fingerprints("").numpy(), *self.keys], np.int64)
            return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, ids), PAD)

    def ids(self, clean: Clean) -> tf.Tensor:
        cells = clean[self.column]
        return tf.gather(self._look_up(cells.distinct), cells.places[:, None])

    def _look_up(self, distinct: tf.Tensor) -> tf.Tensor:
        hashed = tf.cast(tf.strings.to_hash_bucket_fast(distinct, self.hash_buckets), tf.int32)
        exact = self.table.lookup(fingerprints(distinct))
        return tf.where(exact == PAD, 1 + hashed, exact)

    def describe(self, id: int) -> str:
        if id > self.hash_buckets:
            return self.names.get(id, "(a rare value)")
        return "(rare or unseen)" if id else "(missing)"


@dataclass
class Items(Category):
    """A list, of which the last `slots` items count."""

    slots: int = 1

    keeps_last = True

    def ids(self, clean: Clean) -> tf.Tensor:
        items = clean[self.column]
        return items.padded(self._look_up(items.distinct), self.slots, PAD, self.keeps_last)


@dataclass
class Words(Items):
    """A text, of which the first `slots` words and marks count."""

    keeps_last = False


@dataclass
class Pieces(Field):
    """A text as the ids of a pretrained tokenizer, of which the first `slots` count."""

    pieces: int  # how many ids there are
    slots: int = 1

    @property
    def size(self) -> int:
        return self.pieces

    def ids(self, clean: Clean) -> tf.Tensor:
        return clean[self.column].to_tensor(PAD, shape=[None, self.slots])

    def describe(self, id: int) -> str:
        return "(a rare piece)"  # the tokenizer has the names


@dataclass
class Match(Field):
    """Whether a row's id occurs in its list, as an item does in the user's history.

    Embeddings would have to learn this anew for each id.
    """

    list_column: str
    max_items: int

    @property
    def name(self) -> str:
        return f"{self.column} in {self.list_column}"

    @property
    def columns(self) -> set[str]:
        return {self.column, self.list_column}

    @property
    def size(self) -> int:
        return 3

    def ids(self, clean: Clean) -> tf.Tensor:
        own, items = clean[self.column], clean[self.list_column]
        both = tf.strings.lower(tf.concat([own.distinct, items.distinct], 0))
        own_codes, codes = tf.split(tf.unique(both).idx, [tf.size(own.distinct), -1])
        listed = items.padded(codes, self.max_items, PAD, last=True)
        is_listed = tf.reduce_any(listed == tf.gather(own_codes, own.places[:, None]), 1)
        return 1 + tf.cast(is_listed, tf.int32)[:, None]

    def describe(self, id: int) -> str:
        return "yes" if id == 2 else "no"


@dataclass
class Vector(Field):
    """An embedding per row. Each number is standardised, and takes a slot as one of 255 levels."""

    means: Sequence[float] = field(repr=False)
    deviations: Sequence[float] = field(repr=False)

    @property
    def slots(self) -> int:  # type: ignore[override]
        return len(self.means)

    @property
    def size(self) -> int:
        # The embedding table holds the vector's projection in this field's rows, one per slot.
        return max(2 * MIDDLE_LEVEL, 1 + self.slots)

    def ids(self, clean: Clean) -> tf.Tensor:
        scores = (clean[self.column] - self.means) / self.deviations
        levels = tf.round(scores * LEVELS_PER_DEVIATION) + MIDDLE_LEVEL
        levels = tf.clip_by_value(levels, 1, 2 * MIDDLE_LEVEL - 1)
        return tf.cast(tf.where(tf.math.is_nan(scores), 0.0, levels), tf.int32)

    def describe(self, id: int) -> str:
        return f"{(id - MIDDLE_LEVEL) / LEVELS_PER_DEVIATION:+.1f} σ" if id else "(missing)"
