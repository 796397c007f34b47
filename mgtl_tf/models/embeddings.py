"""One embedding table for all the fields of a table's row."""

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import LEVELS_PER_DEVIATION, MIDDLE_LEVEL, Layout
from mgtl_tf.models.base import Embedded, Layer
from mgtl_tf.models.curves import Curves
from mgtl_tf.models.fast.pooling import looked_up, pooled_mean

NUMBER_L2 = 0.1  # a number's buckets share a curve, and need less L2 than ids do


class Embeddings(Layer):
    """A layer that looks ids up in its `table`."""

    table: keras.Variable

    def set_counts(self, id_counts: np.ndarray) -> None:
        """Tells the layer how often each id occurs in an epoch."""


class FieldEmbeddings(Embeddings):
    """ids [rows, slots] → each field's vector [rows, fields, width]. A list's is its items' mean.

    `knots` adds a curve to each field: see `Curves`. `l2` adds ½ · l2 · ‖table‖² to an epoch's
    summed loss, through `losses`. Both go by the ids' counts, so call `adapt` first.

    `id_dropout` is the share of a large category's ids that training replaces by an unseen one, so
    that the model learns what to predict for a new item or user.
    """

    def __init__(
        self, layout: Layout, width: int, knots: int = 0, l2: float = 0.0, id_dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.layout, self.width, self.l2 = layout, width, l2
        spread = 0.6 / width**0.5  # at width 128, what Keras starts with
        initializer = keras.initializers.RandomUniform(-spread, spread)
        self.table = self.add_weight((layout.table_size, width), initializer, name="table")
        self.counts = self.add_weight((layout.table_size,), "zeros", trainable=False)
        self.curves = Curves(layout, width, knots) if knots else None
        self.id_dropout = id_dropout * layout.is_large[layout.field_of_slot]  # by slot
        self.seeds = keras.random.SeedGenerator() if self.id_dropout.any() else None
        self._final: tf.Variable | None = None

    def adapt(self, id_counts: np.ndarray) -> None:
        """`set_counts`, for an untrained layer. No gradient will reach an id that training lacks,
        so its vector starts as zeros."""
        self.set_counts(id_counts)
        self.table.assign(self.table * (self.counts.numpy() > 0)[:, None])

    def set_counts(self, id_counts: np.ndarray) -> None:
        reads = id_counts.astype(np.float32)
        for field in self.layout.vectors:  # each row reads the whole of a projection
            rows = reads[self.layout.ids_of(field)].sum() / self.layout.slots[field]
            reads[self.layout.ids_of(field)] = 0
            reads[self._projection_ids(field)] = rows
        self.counts.assign(reads)
        if self.curves:
            self.curves.adapt(id_counts)

    def precompute(self) -> None:
        """Adds the curves to the table once, and not at each lookup. Padding becomes zeros."""
        final = self.table.value.numpy()
        final[0] = 0
        if self.curves:
            ids = self.curves.ids()
            for part in np.split(ids, range(1 << 16, len(ids), 1 << 16)):
                final[part] += self.curves(part).numpy()
        self._final = tf.Variable(final, trainable=False)

    def call(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        return self.pool(tf.cast(ids, tf.int32), np.arange(len(self.layout)), training)

    def pool(self, ids: tf.Tensor, fields: np.ndarray, training: bool) -> tf.Tensor:
        """The vectors of these fields alone."""
        layout, rows = self.layout, tf.shape(ids)[0]
        if training and self.seeds:
            is_dropped = keras.random.uniform(tf.shape(ids), seed=self.seeds) < self.id_dropout
            ids = tf.where(is_dropped, layout.unseen, ids)
        if self._final is not None and not training:
            pooled = self._from_final(ids, fields)
        else:
            filled, cells = self._filled(ids, fields)
            distinct, places, uses = tf.unique_with_counts(filled)
            vectors = self.look_up(distinct, uses, rows, training)
            pool = pooled_mean if self._is_list(fields).any() else looked_up
            pooled = self._by_field(pool(vectors, places, cells, rows * len(fields)), fields)
        for field in layout.vectors:
            pooled += self._project(field, ids, training)[:, None] * (fields == field)[
                :, None
            ].astype(np.float32)
        return pooled

    def _from_final(self, ids: tf.Tensor, fields: np.ndarray) -> tf.Tensor:
        """`pool` from the precomputed table. Fields that hold one id need only a gather."""
        layout, table = self.layout, tf.convert_to_tensor(self._final)

        def vectors(alike: np.ndarray) -> tf.Tensor:
            if self._is_list(alike).any():
                means = pooled_mean(table, *self._filled(ids, alike), tf.shape(ids)[0] * len(alike))
                return self._by_field(means, alike)
            own = _columns(ids, np.searchsorted(layout.field_of_slot, alike))
            # A vector field reads the padding's zeros, to which `pool` adds its projection.
            return tf.gather(table, own * np.isin(alike, layout.vectors, invert=True))

        stretches = np.split(fields, 1 + np.flatnonzero(np.diff(self._is_list(fields))))
        return tf.concat(list(map(vectors, stretches)), 1)

    def _is_list(self, fields: np.ndarray) -> np.ndarray:
        return (np.take(self.layout.slots, fields) > 1) & ~np.isin(fields, self.layout.vectors)

    def _filled(self, ids: tf.Tensor, fields: np.ndarray) -> tuple[tf.Tensor, tf.Tensor]:
        """These fields' ids less the padding, and each one's cell: its row and field as one."""
        layout = self.layout
        slots = np.flatnonzero(np.isin(layout.field_of_slot, np.setdiff1d(fields, layout.vectors)))
        place = np.searchsorted(fields, layout.field_of_slot[slots]).astype(np.int32)
        cells = tf.reshape(tf.range(tf.shape(ids)[0])[:, None] * len(fields) + place, [-1])
        flat = tf.reshape(_columns(ids, slots), [-1])
        filled = tf.where(flat > 0)[:, 0]
        return tf.gather(flat, filled), tf.gather(cells, filled)

    def _by_field(self, cells: tf.Tensor, fields: np.ndarray) -> tf.Tensor:
        return tf.reshape(cells, [-1, len(fields), self.width])

    def look_up(
        self, ids: tf.Tensor, uses: tf.Tensor, rows: tf.Tensor, training: bool
    ) -> tf.Tensor:
        """The vectors of distinct `ids`, which a batch of `rows` `uses` that often."""
        vectors = self._read(ids, uses, rows, training)
        return vectors + self.curves(ids) if self.curves else vectors

    def _read(self, ids: tf.Tensor, uses: tf.Tensor, rows: tf.Tensor, training: bool) -> tf.Tensor:
        vectors = tf.gather(self.table.value, ids)
        if training and self.l2:
            # An id's penalty is spread over its uses in an epoch, so unread rows cost no work.
            share = tf.cast(uses, tf.float32) / tf.maximum(tf.gather(self.counts.value, ids), 1)
            field = tf.searchsorted(self.layout.offsets, ids, "right") - 1
            share *= tf.gather(np.float32(np.where(self.layout.ordered, NUMBER_L2, 1)), field)
            norms = tf.reduce_sum(share * tf.reduce_sum(tf.square(vectors), 1))
            self.add_loss(self.l2 * norms / 2 / tf.cast(tf.maximum(rows, 1), tf.float32))
        return vectors

    def _projection_ids(self, field: int) -> np.ndarray:
        """A vector field's rows of the table, one per slot, are the matrix that projects it."""
        return self.layout.offsets[field] + 1 + np.arange(self.layout.slots[field], dtype=np.int32)

    def _project(self, field: int, ids: tf.Tensor, training: bool) -> tf.Tensor:
        own, rows = self._projection_ids(field), tf.shape(ids)[0]
        start = sum(self.layout.slots[:field])
        levels = ids[:, start : start + len(own)] - self.layout.offsets[field]
        numbers = tf.cast(tf.where(levels > 0, levels - MIDDLE_LEVEL, 0), tf.float32)
        if self._final is not None and not training:
            matrix = tf.gather(tf.convert_to_tensor(self._final), own)
        else:
            matrix = self._read(tf.constant(own), tf.fill([len(own)], rows), rows, training)
        return tf.matmul(numbers, matrix) / (LEVELS_PER_DEVIATION * len(own) ** 0.5)


def _columns(ids: tf.Tensor, slots: np.ndarray) -> tf.Tensor:
    """`ids[:, slots]`. Adjacent slots are sliced, since gathering single numbers is slow."""
    if len(slots) and slots[-1] - slots[0] == len(slots) - 1:
        return ids[:, slots[0] : slots[-1] + 1]
    return tf.gather(ids, slots, axis=1)
