"""One embedding table for all the fields of a click row, and the layer that reads it."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import LEVELS_PER_DEVIATION, MIDDLE_LEVEL, Layout
from mgtl_tf.models.frozen import is_frozen, precomputed
from mgtl_tf.models.layers import Embedded, Layer
from mgtl_tf.models.pooling import placed, pooled_mean, sum_of_fields
from mgtl_tf.models.precision import product

# Folding trades `width` multiply-adds per unit for one addition from memory, which pays only
# for wide embeddings, and for fields with far fewer ids than a batch has rows.
FOLD_FROM_WIDTH, FOLD_UP_TO_IDS = 64, 160
NUMBER_L2 = 0.1  # a number's buckets, which have their curve, are held back less than ids
POPULARITY_FROM_IDS = 500  # with fewer, each id has rows enough to speak for itself
OFF_CURVE = -1.0


class Arrangement:
    """Which fields are pooled into rows of vectors, and which are folded into the first layer."""

    def __init__(self, layout: Layout, width: int, fold: bool = True) -> None:
        self.layout, self.width = layout, width
        is_small = (np.array(layout.sizes) <= FOLD_UP_TO_IDS) & (np.array(layout.slots) == 1)
        is_folded = is_small & (fold and width >= FOLD_FROM_WIDTH)
        is_folded[np.argmax(layout.sizes)] = False  # so that `pooled` is never empty
        self.pooled, self.folded = np.flatnonzero(~is_folded), np.flatnonzero(is_folded)


@dataclass(frozen=True)
class Priors:
    """What lets embeddings generalise from few rows. Without it they are a plain table."""

    id_counts: np.ndarray  # in the training rows
    knots: int
    l2: float


class FieldEmbeddings(Layer):
    """ids → each field's vector, with lists averaged. Each distinct id is looked up once.

    `pooled` is [rows, pooled fields × width]. Fields with few ids are left for `FirstLayer` to
    fold into its weights: `folded_vectors` [folded fields, ids, width] holds the vectors that
    the batch uses, and `folded_ids` [rows, folded fields] points into it.
    """

    def __init__(self, shape: Arrangement, priors: Priors | None = None) -> None:
        super().__init__()
        self.layout, self.width = layout, width = shape.layout, shape.width
        self.pooled, self.folded = shape.pooled, shape.folded
        # Each folded field has `_most` places in the grid, and an id's is `_shifts` away.
        self._most = int(np.take(layout.sizes, self.folded).max(initial=0))
        self._shifts = np.int32(
            np.arange(len(self.folded)) * self._most - layout.offsets[self.folded]
        )
        spread = 0.6 / width**0.5  # at width 128, what Keras starts with
        initializer = keras.initializers.RandomUniform(-spread, spread)
        self.table = self.add_weight((layout.table_size, width), initializer, name="table")
        # A vector field's rows of the table, one per slot, are the matrix that projects it.
        self._projections = {
            field: layout.offsets[field] + 1 + np.arange(layout.slots[field], dtype=np.int32)
            for field in layout.vectors
        }
        self.priors = priors
        self.curves = Curves(layout, width, priors) if priors and priors.knots else None
        if priors:
            self.counts = self.add_weight((layout.table_size,), "zeros", trainable=False)
            self.counts.assign(self._uses(priors.id_counts))
            # No gradient will reach an id that training lacks, so it must start out silent.
            self.table.assign(self.table * (self._uses(priors.id_counts) > 0)[:, None])

    def call(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        layout, rows = self.layout, tf.shape(ids)[0]
        slots = np.flatnonzero(np.isin(layout.field_of_slot, self.pooled))
        pooled_ids = tf.gather(ids, slots, axis=1) if len(self.folded) else ids
        if layout.vectors:
            pooled_ids *= np.isin(layout.field_of_slot[slots], layout.vectors, invert=True)
        pooled_ids = tf.reshape(pooled_ids, [-1])
        cells = tf.cast(tf.where(pooled_ids > 0)[:, 0], tf.int32)
        folded_ids = tf.gather(ids, np.searchsorted(layout.field_of_slot, self.folded), axis=1)
        look_up = self._whole_table if is_frozen() else partial(self._distinct, training, rows)
        vectors, places, embedded = look_up(tf.gather(pooled_ids, cells), folded_ids)
        field = np.searchsorted(self.pooled, layout.field_of_slot[slots]).astype(np.int32)
        segments = tf.reshape(tf.range(rows)[:, None] * len(self.pooled) + field, [-1])
        means = pooled_mean(vectors, places, tf.gather(segments, cells), rows * len(self.pooled))
        pooled = tf.reshape(means, [rows, len(self.pooled) * self.width])
        for place in layout.vectors:
            pooled, embedded = self._add_vector(place, ids, pooled, embedded, training)
        return embedded | {"pooled": pooled}

    def _add_vector(
        self, field: int, ids: tf.Tensor, pooled: tf.Tensor, embedded: Embedded, training: bool
    ) -> tuple[tf.Tensor, Embedded]:
        """Puts the field's projected vectors in their place, which pooling has left at zero."""
        own, rows = self._projections[field], tf.shape(ids)[0]
        start = sum(self.layout.slots[:field])
        levels = ids[:, start : start + len(own)] - self.layout.offsets[field]
        numbers = tf.cast(tf.where(levels > 0, levels - MIDDLE_LEVEL, 0), tf.float32)
        matrix = precomputed((self, field), lambda: tf.gather(self.table.value, own))
        if training and self.priors and self.priors.l2:
            norms = self._norms(tf.constant(own), tf.fill([len(own)], rows), matrix, rows)
            embedded = embedded | {"penalty": embedded["penalty"] + self.priors.l2 * norms}
        projected = tf.matmul(numbers, matrix) / (LEVELS_PER_DEVIATION * len(own) ** 0.5)
        before = int(np.searchsorted(self.pooled, field)) * self.width
        after = pooled.shape[1] - before - self.width
        return pooled + tf.pad(projected, [[0, 0], [before, after]]), embedded

    def _uses(self, id_counts: np.ndarray) -> np.ndarray:
        """How often an epoch reads each row of the table. Every row reads all of a projection."""
        uses = id_counts.astype(np.float32)
        for field, own in self._projections.items():
            rows = uses[self.layout.ids_of(field)].sum() / len(own)
            uses[self.layout.ids_of(field)] = 0
            uses[own] = rows
        return uses

    def _distinct(
        self, training: bool, rows: tf.Tensor, ids: tf.Tensor, folded_ids: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Embedded]:
        """The vectors that `ids` need, each id's place among them, and the rest of `Embedded`."""
        distinct, places, uses = tf.unique_with_counts(ids)
        pooled_count = tf.size(distinct)
        if len(self.folded):
            in_grid = tf.math.bincount(folded_ids + self._shifts)  # spares `unique` its hashing
            used = tf.cast(tf.where(in_grid > 0)[:, 0], tf.int32)
            small = used - tf.gather(self._shifts, used // self._most)
            small_uses = tf.gather(in_grid, used)
            distinct, uses = tf.concat([distinct, small], 0), tf.concat([uses, small_uses], 0)
        vectors, embedded = tf.gather(self.table.value, distinct), {}
        if training and self.priors and self.priors.l2:
            embedded["penalty"] = self.priors.l2 * self._norms(distinct, uses, vectors, rows)
        if self.curves:
            vectors += self.curves(distinct)
        if len(self.folded):
            vectors, small_vectors = tf.split(vectors, [pooled_count, -1])
            embedded["folded_vectors"] = self._grid(small, small_vectors)
            embedded["folded_ids"] = folded_ids + self._shifts
        return vectors, places, embedded

    def _whole_table(
        self, ids: tf.Tensor, folded_ids: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor, Embedded]:
        """The same for an export, whose table has the curves added in."""
        layout, embedded = self.layout, {}

        def vectors(every: np.ndarray) -> tf.Tensor:
            plain = tf.gather(self.table.value, every)
            return plain + self.curves(tf.constant(every)) if self.curves else plain

        every = np.arange(layout.table_size, dtype=np.int32)
        parts = np.split(every, range(1 << 16, len(every), 1 << 16))
        table = precomputed(
            (self, "table"), lambda: tf.concat([vectors(part) for part in parts], 0)
        )
        if len(self.folded):
            small = np.concatenate([every[layout.ids_of(field)] for field in self.folded.tolist()])
            embedded["folded_vectors"] = precomputed(
                (self, "grid"), lambda: self._grid(small, vectors(small))
            )
            embedded["folded_ids"] = folded_ids + self._shifts
        return table, ids, embedded

    def expect(self, id_counts: np.ndarray) -> None:
        """Sets the priors for an epoch in which each id occurs this often."""
        if self.priors:
            self.counts.assign(self._uses(id_counts))
        if self.curves:
            self.curves.position.assign(_positions(self.layout, id_counts))

    def _grid(self, ids: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
        field = tf.searchsorted(self.layout.offsets[self.folded], ids, "right") - 1
        places, fields = ids + tf.gather(self._shifts, field), len(self.folded)
        grid = placed(vectors, places, fields * self._most)
        return tf.reshape(grid, [fields, self._most, self.width])

    def _norms(
        self, ids: tf.Tensor, uses: tf.Tensor, vectors: tf.Tensor, rows: tf.Tensor
    ) -> tf.Tensor:
        """A batch's share of ½‖table‖²: each id pays in instalments, one per use."""
        share = tf.cast(uses, tf.float32) / tf.maximum(tf.gather(self.counts.value, ids), 1)
        field = tf.searchsorted(self.layout.offsets, ids, "right") - 1
        share *= tf.gather(np.where(self.layout.ordered, NUMBER_L2, 1).astype(np.float32), field)
        norms = tf.reduce_sum(tf.square(vectors), 1)
        return tf.reduce_sum(share * norms) / 2 / tf.cast(tf.maximum(rows, 1), tf.float32)


class Curves(Layer):
    """A piecewise-linear curve through each field's embedding space, added to each id's vector.

    A number's buckets lie along it in order, so neighbours share what they learn. The ids of a
    large category lie along it by how common they are, which is all that is known of a rare one.
    """

    def __init__(self, layout: Layout, width: int, priors: Priors) -> None:
        super().__init__()
        self.offsets, self.knots = layout.offsets, priors.knots
        self.position = self.add_weight((layout.table_size,), "zeros", trainable=False)
        self.position.assign(_positions(layout, priors.id_counts))
        initializer = keras.initializers.RandomNormal(stddev=0.6 / self.knots**0.5)
        self.steps = self.add_weight((len(layout), self.knots, width), initializer, name="steps")

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        # The curve's corners are running sums of its steps, which is what ties them together.
        climbed = np.tri(self.knots + 1, self.knots, -1, np.float32) - 0.5
        corners = tf.reshape(tf.matmul(climbed, self.steps), [-1, self.steps.shape[-1]])
        position = tf.gather(self.position.value, ids)
        along = tf.nn.relu(position) * self.knots
        step = tf.minimum(tf.floor(along), self.knots - 1)
        field = tf.searchsorted(self.offsets, ids, "right") - 1
        corner = field * (self.knots + 1) + tf.cast(step, tf.int32)
        # A point on the curve is a weighted sum of two corners: one sparse product for all.
        on_curve = tf.where(position != OFF_CURVE)[:, 0]
        corner, past = tf.gather(corner, on_curve), tf.gather(along - step, on_curve)
        places = tf.cast(tf.concat([corner, corner + 1], 0), tf.int64)
        weights = tf.SparseTensor(
            tf.transpose(tf.stack([tf.tile(on_curve, [2]), places])),
            tf.concat([1 - past, past], 0),
            tf.cast([tf.size(ids), corners.shape[0]], tf.int64),
        )
        return tf.sparse.sparse_dense_matmul(weights, corners)


def _positions(layout: Layout, id_counts: np.ndarray) -> np.ndarray:
    positions = np.full(layout.table_size, OFF_CURVE)
    for field in range(len(layout)):
        counts = id_counts[layout.ids_of(field)]
        if layout.ordered[field]:
            # Half by rows and half by buckets, so that a long thin tail gets its part of the curve.
            by_rows = (np.cumsum(counts[1:]) - counts[1:] / 2) / max(counts[1:].sum(), 1)
            mixed = by_rows + np.linspace(0, 1, len(by_rows))
            place = np.r_[0.5, (mixed - mixed[0]) / max(np.ptp(mixed), 1e-9)]
        else:
            place = np.log(np.maximum(counts, 1)) / np.log(counts.max() + 2)
            if layout.slots[field] > 1 or layout.sizes[field] < POPULARITY_FROM_IDS:
                continue
        positions[layout.ids_of(field)] = place
    return positions


class FirstLayer(Layer):
    """W · (all fields' vectors) + b, blind to the `hidden` fields.

    For a folded field it computes (vectors · W)[id], once per id instead of once per row.
    """

    def __init__(self, shape: Arrangement, units: int, hidden: Collection[int] = ()) -> None:
        super().__init__()
        pooled, folded, width = shape.pooled, shape.folded, shape.width
        fans = len(shape.layout) * width, units
        self.pooled = self.add_kernel((len(pooled) * width, units), *fans)
        self.folded = self.add_kernel((len(folded), width, units), *fans) if len(folded) else None
        self.bias = self.add_weight((units,), "zeros", name="bias")
        self.visible = None
        if hidden:
            shown = [np.isin(fields, list(hidden), invert=True) for fields in (pooled, folded)]
            self.visible = np.repeat(shown[0], width)[:, None], shown[1][:, None, None]

    def call(self, embedded: Embedded) -> tf.Tensor:
        kernel = self.pooled * self.visible[0] if self.visible else self.pooled
        total = tf.nn.bias_add(product(embedded["pooled"], kernel), self.bias)
        if self.folded is not None:
            vectors, ids = embedded["folded_vectors"], embedded["folded_ids"]

            def per_id() -> tf.Tensor:
                seen = vectors * self.visible[1] if self.visible else vectors
                return tf.reshape(product(seen, self.folded), [-1, total.shape[-1]])

            total += sum_of_fields(precomputed(self, per_id), ids)
        return total
