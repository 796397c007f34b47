"""Raw tensors → ids. Core TensorFlow ops only: training and the export run this same code."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

import numpy as np
import tensorflow as tf

from mgtl_tf.data.cells import MISSING

Raw = Mapping[str, tf.Tensor]  # by column
PAD = -1
MISSING_PATTERN = f"(?i)^({'|'.join(map(re.escape, MISSING))})$"
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"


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
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def ids(self, raw: Raw) -> tf.Tensor:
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

    def ids(self, raw: Raw) -> tf.Tensor:
        values = raw[self.column]
        buckets = tf.searchsorted(tf.constant(self.edges, values.dtype), values, side="right") + 1
        missing = tf.math.is_nan(values) if values.dtype.is_floating else tf.equal(values, 0)
        return tf.where(missing, 0, buckets)[:, None]

    def describe(self, id: int) -> str:
        return self.span(id, id) if id else "(missing)"

    def span(self, first: int, last: int) -> str:
        low = self.edges[first - 2] if first > 1 else -math.inf
        high = self.edges[last - 1] if last <= len(self.edges) else math.inf
        if self.whole:
            low, high = np.ceil(low), np.ceil(high) - 1
        if math.isinf(low):
            return "any" if math.isinf(high) else f"up to {self._show(high)}"
        if math.isinf(high):
            return f"{self._show(low)} and over"
        return self._show(low) if low == high else f"{self._show(low)} to {self._show(high)}"

    def _show(self, edge: float) -> str:
        return f"{edge:.6g}"


@dataclass
class Dates(Buckets):
    def _show(self, edge: float) -> str:
        return f"{datetime.fromtimestamp(edge, UTC):%Y-%m-%d %H:%M}"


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

    def ids(self, raw: Raw) -> tf.Tensor:
        seconds = raw[self.column]
        value = seconds // 3600 % 24 if self.part == "hour" else seconds // 86400 % 7
        return tf.where(tf.equal(seconds, 0), 0, tf.cast(value, tf.int32) + 1)[:, None]

    def describe(self, id: int) -> str:
        days = ["Thu", "Fri", "Sat", "Sun", "Mon", "Tue", "Wed"]  # 1970 began on a Thursday
        return "(missing)" if id == 0 else f"{id - 1}:00" if self.part == "hour" else days[id - 1]


@dataclass
class Category(Field):
    """Ids 1 … hash_buckets hold whatever is not in `values`, which follow them."""

    values: Sequence[str] = field(repr=False)
    hash_buckets: int
    fold_case: bool

    @property
    def size(self) -> int:
        return 1 + self.hash_buckets + len(self.values)

    @cached_property
    def table(self) -> tf.lookup.StaticHashTable:
        ids = np.r_[0, 1 + self.hash_buckets : self.size].astype(np.int32)
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(["", *self.values], ids)
            return tf.lookup.StaticHashTable(pairs, default_value=PAD)

    def ids(self, raw: Raw) -> tf.Tensor:
        return self._look_up(raw[self.column])[:, None]

    def _look_up(self, values: tf.Tensor) -> tf.Tensor:
        distinct, places = tf.unique(values)
        distinct = self.normal(distinct)
        hashed = tf.cast(tf.strings.to_hash_bucket_fast(distinct, self.hash_buckets), tf.int32)
        exact = self.table.lookup(distinct)
        return tf.gather(tf.where(exact == PAD, 1 + hashed, exact), places)

    def normal(self, values: tf.Tensor) -> tf.Tensor:
        """One spelling per value: `42.0` is `42`, and `NA` is missing."""
        values = tf.strings.strip(tf.strings.regex_replace(values, r"\p{Z}+", " "))
        values = tf.strings.lower(values, "utf-8") if self.fold_case else values
        values = tf.strings.regex_replace(values, r"^(-?\d+)\.0+$", r"\1")
        return tf.strings.regex_replace(values, MISSING_PATTERN, "")

    def split(self, raw: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
        """What gets looked up."""
        return raw

    def describe(self, id: int) -> str:
        if id > self.hash_buckets:
            return self.values[id - 1 - self.hash_buckets]
        return "(rare or unseen)" if id else "(missing)"


@dataclass
class Items(Category):
    """A list, of which the last `slots` items count."""

    slots: int = 1

    def split(self, raw: tf.Tensor) -> tf.RaggedTensor:
        return tf.ragged.boolean_mask(raw, raw != "")

    def ids(self, raw: Raw) -> tf.Tensor:
        items = self.cut(self.split(raw[self.column]))
        return items.with_values(self._look_up(items.values)).to_tensor(
            PAD, shape=[None, self.slots]
        )

    def cut(self, items: tf.RaggedTensor) -> tf.RaggedTensor:
        return items[:, -self.slots :]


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
    def size(self) -> int:
        return 3

    def ids(self, raw: Raw) -> tf.Tensor:
        own, items = raw[self.column], Items(self.list_column, [], 1, True, self.max_items)
        listed = items.cut(items.split(raw[self.list_column]))
        distinct, places = tf.unique(tf.concat([own, listed.values], 0))
        codes = tf.gather(tf.unique(items.normal(distinct)).idx, places)
        rows, row = tf.size(own), listed.value_rowids()
        equal = tf.cast(codes[rows:] == tf.gather(codes, row), tf.int32)
        return 1 + tf.minimum(tf.math.unsorted_segment_sum(equal, row, rows), 1)[:, None]

    def describe(self, id: int) -> str:
        return "yes" if id == 2 else "no"


@dataclass
class Words(Items):
    """A sentence, of which the first `slots` tokens count."""

    def split(self, raw: tf.Tensor) -> tf.RaggedTensor:
        """Lower-case words and marks, as GloVe has them; characters in unspaced scripts."""
        text = tf.strings.lower(raw, "utf-8")
        for pattern, rewrite in (
            ("’", "'"),
            (r"[\p{Z}\p{Cc}]", " "),
            (rf"[{UNSPACED}]|[^\p{{L}}\p{{N}}\p{{M}} ]", r" \0 "),
            (r"n ' t\b", " n't"),
            (r" ' (s|re|ve|ll|d|m)\b", r" '\1"),
        ):
            text = tf.strings.regex_replace(text, pattern, rewrite)
        return tf.strings.split(text)

    def normal(self, values: tf.Tensor) -> tf.Tensor:
        return values

    def cut(self, items: tf.RaggedTensor) -> tf.RaggedTensor:
        return items[:, : self.slots]
