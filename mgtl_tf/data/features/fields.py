"""Raw tensors → ids. Core TensorFlow ops only: training and the export run this same code."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from mgtl_tf.data.schema.cells import MISSING, Raw
from mgtl_tf.data.schema.strings import Strings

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
        cells = raw[self.column]
        return tf.gather(self._look_up(cells.distinct), cells.places[:, None])

    def _look_up(self, distinct: tf.Tensor) -> tf.Tensor:
        distinct = self.normal(distinct)
        hashed = tf.cast(tf.strings.to_hash_bucket_fast(distinct, self.hash_buckets), tf.int32)
        exact = self.table.lookup(distinct)
        return tf.where(exact == PAD, 1 + hashed, exact)

    def normal(self, values: tf.Tensor) -> tf.Tensor:
        """One spelling per value: `42.0` is `42`, and `NA` is missing."""
        # Most ids need no mending, which one match can tell in a fraction of the time.
        letters = "a-z" if self.fold_case else "a-zA-Z"
        is_plain = tf.strings.regex_full_match(values, rf"[{letters}_-]*\d[{letters}\d_-]*")
        others = tf.where(~is_plain)
        return tf.tensor_scatter_nd_update(values, others, self._mend(tf.gather_nd(values, others)))

    def _mend(self, values: tf.Tensor) -> tf.Tensor:
        values = tf.strings.strip(tf.strings.regex_replace(values, r"\p{Z}+", " "))
        values = tf.strings.lower(values, "utf-8") if self.fold_case else values
        values = tf.strings.regex_replace(values, r"^(-?\d+)\.0+$", r"\1")
        return tf.strings.regex_replace(values, MISSING_PATTERN, "")

    def split(self, raw: Any) -> Strings:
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

    keeps_last = True

    def ids(self, raw: Raw) -> tf.Tensor:
        items = self.split(raw[self.column])
        return items.padded(self._look_up(items.distinct), self.slots, PAD, self.keeps_last)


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
        own, items = raw[self.column], raw[self.list_column]
        both = Category("", [], 1, True).normal(tf.concat([own.distinct, items.distinct], 0))
        own_codes, codes = tf.split(tf.unique(both).idx, [tf.size(own.distinct), -1])
        listed = items.padded(codes, self.max_items, PAD, last=True)
        is_listed = tf.reduce_any(listed == tf.gather(own_codes, own.places[:, None]), 1)
        return 1 + tf.cast(is_listed, tf.int32)[:, None]

    def describe(self, id: int) -> str:
        return "yes" if id == 2 else "no"


@dataclass
class Words(Items):
    """A sentence, of which the first `slots` tokens count."""

    keeps_last = False

    def split(self, raw: Any) -> Strings:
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
        tokens = tf.strings.split(text)
        return Strings.of_items(tokens.values, tokens.row_splits)

    def normal(self, values: tf.Tensor) -> tf.Tensor:
        return values
