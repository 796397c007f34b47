"""Learns each column's fields from a sample of the training rows."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from mgtl_tf.bounds import Count
from mgtl_tf.data.features.fields import Buckets, Category, Clock, Dates, Field, Items, Match
from mgtl_tf.data.schema.cells import Column
from mgtl_tf.data.schema.inference import is_id_name
from mgtl_tf.data.schema.sample import Sample


def count_values(field: Category, raws: Sequence[Any]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for raw in raws:
        distinct, places, _ = field.split(raw)
        repeats = np.bincount(places.numpy(), minlength=len(distinct)).tolist()
        for value, count in zip(field.normal(distinct).numpy(), repeats, strict=True):
            if count:
                counts[value.decode()] += count
    del counts[""]
    return counts


def matches(fields: Sequence[Field], most: int = 8) -> list[Field]:
    """A `Match` for each id column and list column that draw on the same values."""
    lookups = [field for field in fields if isinstance(field, Category)]
    values = {field.column: {value.lower() for value in field.values} for field in lookups}
    found = []
    for items, ids in itertools.permutations(lookups, 2):
        if isinstance(items, Items) and not isinstance(ids, Items):
            listed, own = values[items.column], values[ids.column]
            if (overlap := len(listed & own) / max(len(listed | own), 1)) > 0.3:
                found.append((overlap, Match(ids.column, items.column, items.slots)))
    return [match for _, match in sorted(found, key=lambda pair: -pair[0])[:most]]


@gin.configurable
@dataclass(frozen=True)
class Vocabulary:
    """Bounds on each column's ids."""

    max_buckets: Count = 128
    max_exact: Count = 200_000
    max_hashed: Count = 100_000

    def fields(self, column: Column, sample: Sample) -> list[Field]:
        raws = sample.read(column)
        if column.kind == "number":
            whole = not np.any(np.nan_to_num(np.concatenate(raws)) % 1)
            return [Buckets(column.name, self._edges(raws), whole)]
        if column.kind == "timestamp":
            edges = self._edges([raw[raw != 0] for raw in raws])
            dates = Dates(column.name, sorted({int(edge) for edge in edges}))
            return [dates, Clock(column.name, "hour"), Clock(column.name, "weekday")]
        # Ids such as base-64 ones need their case; `Male` and `male` are one value.
        field = Category(column.name, [], 1, fold_case=not is_id_name(column.name))
        if column.kind == "list":
            field = Items(column.name, [], 1, field.fold_case, column.max_items)
        return [self._fill(field, count_values(field, raws), sample.share)]

    def extend(self, field: Field, column: Column, sample: Sample) -> Field:
        """An earlier run's field with new values appended, so that every old id keeps its place."""
        if not isinstance(field, Category):
            return field
        found = self._fill(field, count_values(field, sample.read(column)), sample.share).values
        values = list(dict.fromkeys([*field.values, *found]))
        return replace(field, values=values[: max(self.max_exact, len(field.values))])

    def _fill(self, field: Category, counts: Counter[str], sampled_share: float) -> Category:
        # A value seen once is worth an id of its own, unless that is all the column holds.
        singles = sum(count == 1 for count in counts.values())
        least = 2 if singles > counts.total() / 2 else 1
        ranked = sorted(sorted(counts), key=counts.__getitem__, reverse=True)  # ties stay in order
        frequent = [value for value in ranked if counts[value] >= least]
        # Values seen once in the sample estimate how many more the other rows hold.
        unsampled = round(singles * (1 / sampled_share - 1))
        left_out = max(len(frequent) - self.max_exact, 0) + unsampled
        hash_buckets = min(max(left_out, 1), self.max_hashed)
        return replace(field, values=frequent[: self.max_exact], hash_buckets=hash_buckets)

    def _edges(self, raws: Sequence[tf.Tensor]) -> list[float]:
        values = np.concatenate(raws).astype(np.float64)
        values = values[np.isfinite(values)]
        points = np.unique(values)
        if len(points) > self.max_buckets:
            # Quantiles of the rows alone would spend every bucket on a skewed column's bulk.
            steps = np.linspace(0, 1, self.max_buckets // 2)
            points = np.unique([np.quantile(v, steps, method="lower") for v in (values, points)])
        return ((points[1:] + points[:-1]) / 2).tolist()
