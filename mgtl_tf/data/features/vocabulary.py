"""Learns each column's fields from a sample of the training rows."""

import itertools
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from mgtl_tf.bounds import Count
from mgtl_tf.data.features.fields import (
    ANONYMOUS_ROWS,
    Buckets,
    Category,
    Clean,
    Clock,
    Dates,
    Field,
    Items,
    Match,
    Vector,
    Words,
)
from mgtl_tf.data.schema.column import Column
from mgtl_tf.data.schema.row_keys import cell_keys, is_constant
from mgtl_tf.data.schema.spelling import decomposed, fingerprints
from mgtl_tf.data.schema.strings import Strings

MATCHED_VALUES = 200_000  # the commonest of each column, by which two are compared
REPEATED_SHARE = 0.02  # of the rows; with fewer that share their value, a column is of unique ids


class Counts(NamedTuple):
    """A column's values, the commonest first, and how often each occurs."""

    values: pa.Array
    times: np.ndarray

    @property
    def singles(self) -> int:
        return int(np.sum(self.times == 1))

    def frequent(self, column: Column) -> pa.Array:
        """The values that get an id. Of words, or if most are unique, those seen once do not."""
        if column.kind == "text" or self.singles > self.times.sum() / 2:
            return self.values[: len(self.values) - self.singles]
        return self.values


@dataclass
class Sample:
    """Training rows: for each sampled chunk its clean cells, and which of its rows count."""

    parts: Sequence[tuple[Clean, np.ndarray]]
    share: float  # of all training rows
    _counts: dict[str, Counts] = field(default_factory=dict)

    def values(self, column: Column) -> list[Any]:
        """From the chunks that have the column."""
        return [
            _take(clean[column.name], rows) for clean, rows in self.parts if column.name in clean
        ]

    def counts(self, column: Column) -> Counts:
        if column.name not in self._counts:
            values = self.values(column)
            if column.kind == "list":
                values = [lists.last(column.max_items) for lists in values]
            self._counts[column.name] = _count((v.distinct, v.places.numpy()) for v in values)
        return self._counts[column.name]

    def common(self, column: Column) -> set[str]:
        """The values that ANONYMOUS_ROWS rows share. One long list may repeat a value more."""

        def once_a_row(values: Strings) -> tuple[tf.Tensor, np.ndarray]:
            distinct, places = tf.unique(values.distinct)
            pairs = np.int64(values.rows) * len(distinct) + places.numpy()[values.places]
            pairs.sort()
            return distinct, pairs[np.diff(pairs, prepend=-1) > 0] % max(len(distinct), 1)

        if column.kind == "category":
            counts = self.counts(column)
        else:
            counts = _count(map(once_a_row, self.values(column)))
        return set(counts.values.filter(counts.times >= ANONYMOUS_ROWS).to_pylist())


def _take(values: Any, rows: np.ndarray) -> Any:
    if not isinstance(values, Strings):
        return values.numpy()[rows]
    if rows.all():
        return values
    kept = values.only(tf.gather(rows, values.rows))
    return kept._replace(splits=tf.gather(kept.splits, np.r_[0, 1 + np.flatnonzero(rows)]))


def _count(parts: Iterable[tuple[tf.Tensor, np.ndarray]]) -> Counts:
    """From distinct values and places among them."""
    tables = [
        pa.table(
            {
                "value": pa.array(text.numpy(), pa.large_string()),
                "n": np.bincount(at, minlength=len(text)),
            }
        )
        for text, at in parts
    ]
    table = pa.concat_tables(tables).filter((pc.field("n") > 0) & (pc.field("value") != ""))
    table = table.group_by("value", use_threads=False).aggregate([("n", "sum")])
    # Composed again, as files of word vectors have them and as the report should show them.
    values = table["value"].combine_chunks()
    accented = pc.invert(pc.string_is_ascii(values))
    composed = [unicodedata.normalize("NFC", one) for one in values.filter(accented).to_pylist()]
    values = pc.replace_with_mask(values, accented, pa.array(composed, values.type))
    table = table.set_column(0, "value", values).sort_by(
        [("n_sum", "descending"), ("value", "ascending")]
    )
    return Counts(table["value"].combine_chunks(), table["n_sum"].to_numpy())


def keys_of(values: Sequence[str]) -> list[int]:
    return fingerprints(decomposed(tf.constant(values, tf.string))).numpy().tolist()


def with_values[Lookup: Category](
    field: Lookup, values: Sequence[str], common: set[str], most: int
) -> Lookup:
    """Appends those that are new to the field, so that every old id keeps its place."""
    by_key = dict(zip(keys_of(values), values, strict=True))
    keys = list(dict.fromkeys([*field.keys, *by_key]))[: max(most, len(field.keys))]
    ids = enumerate(keys, 1 + field.hash_buckets)
    names = {id: by_key[key] for id, key in ids if by_key.get(key) in common}
    return replace(field, keys=keys, names=names)


def emptiness(column: Column, sample: Sample) -> str | None:
    """Why the column can teach nothing, if that is so."""
    keys = np.concatenate([cell_keys(_as_tensor(values)) for values in sample.values(column)])
    if is_constant(keys):
        return "constant" if np.count_nonzero(keys) > len(keys) / 2 else "empty"
    # Whether an id is there at all may tell something.
    if column.kind == "category" and keys.all() and len(keys) > 50:
        repeated = 1 - len(np.unique(keys)) / len(keys)
        return "unique in each row" if repeated <= REPEATED_SHARE * sample.share / 2 else None
    return None


def _as_tensor(values: Any) -> Any:
    return values if isinstance(values, Strings) else tf.constant(values)


def matches(columns: Sequence[Column], sample: Sample, most: int = 8) -> list[Match]:
    """A `Match` for each id column and list column that draw on the same values."""
    if not (lists := [column for column in columns if column.kind == "list"]):
        return []
    categories = [column for column in columns if column.kind == "category"]
    values = {
        c.name: pc.unique(pc.utf8_lower(sample.counts(c).frequent(c)[:MATCHED_VALUES]))
        for c in lists + categories
    }
    found = []
    for items, ids in itertools.product(lists, categories):
        listed, own = values[items.name], values[ids.name]
        both = pc.is_in(own, listed).true_count
        if (overlap := both / max(len(listed) + len(own) - both, 1)) > 0.3:
            found.append((overlap, Match(ids.name, items.name, items.max_items)))
    return [match for _, match in sorted(found, key=lambda pair: -pair[0])[:most]]


@dataclass(frozen=True)
class Vocabulary:
    """Bounds on each column's ids.

    Args:
        max_buckets: the most ranges that a number or a timestamp is cut into.
        max_exact: the most values that get an id of their own.
        max_hashed: the most ids that the rarer values share.
    """

    max_buckets: Count = 128
    max_exact: Count = 200_000
    max_hashed: Count = 100_000

    def fields(self, column: Column, sample: Sample) -> list[Field]:
        name = column.name
        if column.kind in ("category", "list", "text"):
            return [self._lookup(column, sample)]
        values = np.concatenate(sample.values(column)).astype(np.float64)
        if column.kind == "number":
            whole = not np.any(values[np.isfinite(values)] % 1)
            return [Buckets(name, self._edges(values), whole)]
        if column.kind == "timestamp":
            edges = sorted({int(edge) for edge in self._edges(values[values != 0])})
            return [Dates(name, edges), Clock(name, "hour"), Clock(name, "weekday")]
        values[np.isinf(values)] = np.nan
        with warnings.catch_warnings(action="ignore"):  # about numbers that are always missing
            means, deviations = (np.nan_to_num(f(values, 0)) for f in (np.nanmean, np.nanstd))
        return [Vector(name, means.tolist(), np.where(deviations > 0, deviations, 1).tolist())]

    def extend(self, field: Field, column: Column, sample: Sample) -> Field:
        """An earlier run's field, with the values that are new since."""
        if not isinstance(field, Category):
            return field
        values = sample.counts(column).frequent(column)[: self.max_exact].to_pylist()
        return with_values(field, values, sample.common(column), self.max_exact)

    def _lookup(self, column: Column, sample: Sample) -> Field:
        counts = sample.counts(column)
        frequent = counts.frequent(column)
        # Values seen once in the sample estimate how many more the other rows hold.
        unsampled = round(counts.singles * (1 / sample.share - 1))
        left_out = max(len(frequent) - self.max_exact, 0) + unsampled
        empty = Category(column.name, [], min(max(left_out, 1), self.max_hashed))
        if column.kind != "category":
            kind = Items if column.kind == "list" else Words
            empty = kind(column.name, [], empty.hash_buckets, column.max_items)
        return with_values(
            empty, frequent[: self.max_exact].to_pylist(), sample.common(column), self.max_exact
        )

    def _edges(self, values: np.ndarray) -> list[float]:
        values = values[np.isfinite(values)]
        points = np.unique(values)
        if len(points) > self.max_buckets:
            # Quantiles of the rows alone would spend every bucket on a skewed column's bulk.
            steps = np.linspace(0, 1, self.max_buckets // 2)
            points = np.unique([np.quantile(v, steps, method="lower") for v in (values, points)])
        return ((points[1:] + points[:-1]) / 2).tolist()
