"""The rows that the audit works on, in the form that it needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from scipy import sparse

from mgtl_tf.data.features.fields import Field
from mgtl_tf.data.features.layout import LEVELS_PER_DEVIATION, MIDDLE_LEVEL
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.data.store.rows import TARGET, Rows

MAX_ROWS, MAX_CELLS = 150_000, 3_000_000  # of the source's sample
MAX_TARGET_ROWS = 20_000
MAX_TEXT_ROWS = 40_000  # each has to pass through the model
FOLDS = 3
NUMBER_BINS = 16


class Axis(NamedTuple):
    """A field along which a fault may lie. Without a field, it is the source's number."""

    field: Field | None
    size: int
    is_in_target: bool
    context_place: int | None = None

    @property
    def column(self) -> str | None:
        return self.field.column if self.field else None

    @property
    def is_ordered(self) -> bool:
        return bool(self.field and self.field.ordered)


def axes_of(data: Data) -> list[Axis]:
    """In the order of `values_of`."""
    features = {column.name for column in data.preprocessor.columns}
    own = [data.preprocessor.fields[place] for place in _single(data)]
    return [
        *(Axis(field, field.size, True) for field in own),
        *(Axis(f, f.size, f.column in features, at) for at, f in enumerate(data.context.fields)),
        *[Axis(None, data.domains, False)] * (data.context.domains is None),
    ]


def values_of(data: Data, rows: Rows) -> tf.Tensor:
    """Each row's value on each axis, from 0: [rows, axes]."""
    layout, fields = data.preprocessor.layout, _single(data)
    slots = np.searchsorted(layout.field_of_slot, fields).astype(np.int32)
    own = tf.gather(rows.ids, slots, axis=1) - layout.offsets[fields]
    source = [rows.domain[:, None]] * (data.context.domains is None)
    return tf.concat([own, rows.context, *source], 1)


def _single(data: Data) -> np.ndarray:
    layout = data.preprocessor.layout
    return np.flatnonzero((np.array(layout.slots) == 1) & (not layout.one_vocabulary))


@dataclass(frozen=True)
class Evidence:
    """A sample of the source and the target's labelled rows, one after the other."""

    axes: list[Axis]
    values: np.ndarray  # [axes, rows]
    events: np.ndarray  # [rows, questions]
    domain: np.ndarray
    domains: int
    fold: np.ndarray
    design: sparse.csr_array  # what the judge reads; its first column is 1
    blocks: dict[str, np.ndarray]  # by a table's column, the design's columns that come from it

    @cached_property
    def by_column(self) -> sparse.csc_array:
        return self.design.tocsc()

    @cached_property
    def is_target(self) -> np.ndarray:
        return self.domain == TARGET


def gather(data: Data, features: Callable[[np.ndarray], np.ndarray]) -> Evidence:
    """A table's judge reads its ids. That of sentences reads the `features` of the target's model,
    and so must not be graded on the rows that this model trained on."""
    layout = data.preprocessor.layout
    if layout.one_vocabulary:
        parts = [data.source.sample_of_all(MAX_TEXT_ROWS)]
    else:
        cells = np.sqrt(layout.slots).sum()  # lists are seldom full
        source = data.source.sample_of_all(min(MAX_ROWS, int(MAX_CELLS / cells)))
        parts = [source, data.target.sample_of_all(MAX_TARGET_ROWS)]
    if layout.one_vocabulary or data.folds is not None:  # a refit's target has them already
        parts.append(data.validation.take(slice(MAX_TARGET_ROWS)))
    rows = Rows.join(parts)
    rows = rows.take(rows.weight > 0)

    blocks = [sparse.csr_array(np.ones((len(rows.ids), 1), np.float32))]
    if layout.one_vocabulary:
        found = features(rows.ids)
        blocks.append(sparse.csr_array((found - found.mean(0)) / (found.std(0) + 1e-3) / 4))
    else:
        blocks += _one_hot(data, rows.ids)
    owner = np.repeat(np.arange(len(blocks)) - 1, [block.shape[1] for block in blocks])
    fields = [] if layout.one_vocabulary else data.preprocessor.fields
    by_column = (
        {
            name: np.flatnonzero(np.r_[[name in field.columns for field in fields], False][owner])
            for name in {field.column for field in fields}
        }
        if fields
        else {}
    )
    return Evidence(
        axes_of(data),
        np.ascontiguousarray(values_of(data, rows).numpy().T),
        data.objective.events(rows),
        rows.domain,
        data.domains,
        np.random.default_rng(0).integers(FOLDS, size=len(rows.ids)),
        sparse.hstack(blocks, "csr", np.float32),
        by_column,
    )


def _one_hot(data: Data, ids: np.ndarray) -> Iterator[sparse.csr_array]:
    """A block for each field."""
    layout = data.preprocessor.layout
    for field in range(len(layout)):
        own = ids[:, layout.field_of_slot == field] - layout.offsets[field]
        if field in layout.vectors:
            numbers = np.where(own > 0, own - MIDDLE_LEVEL, 0) / LEVELS_PER_DEVIATION
            yield sparse.csr_array(numbers / own.shape[1] ** 0.5)
            continue
        row, slot = np.nonzero(own >= 0)
        value = own[row, slot]
        counts = np.bincount(value, minlength=layout.sizes[field])
        column = np.cumsum(counts > 1) * (counts > 1)  # ids seen once teach nothing, and share 0
        if layout.ordered[field] and column.max() > NUMBER_BINS:
            # Half by rows and half by buckets, so that a skewed number keeps its tail.
            place = np.cumsum(counts) / counts.sum() + np.linspace(0, 1, len(counts))
            column = np.r_[0, 1 + place[1:] * NUMBER_BINS / 2].astype(int)
        weight = np.bincount(row)[row] ** -0.5
        yield sparse.csr_array((weight, (row, column[value])), (len(own), column.max() + 1))
