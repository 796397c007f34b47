"""Twins of `FieldEmbeddings` and `FieldDense` for wide embeddings, such as the paper's.

For a field with few ids, the first layer's product can be taken once per id and not once per row:
vectors[ids] · W = (vectors · W)[ids]. We say that such a field is folded into the layer.
"""

from collections.abc import Collection

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Embedded, Layer
from mgtl_tf.models.embeddings import FieldEmbeddings
from mgtl_tf.models.fast.pooling import placed, sum_of_fields
from mgtl_tf.models.fast.precision import Mixed

# Folding trades `width` multiply-adds per unit for one addition from memory, which pays only
# for wide embeddings, and for fields with far fewer ids than a batch has rows.
FOLD_FROM_WIDTH, FOLD_UP_TO_IDS = 64, 160


def arrangement(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """The fields that are pooled as usual, and those that are folded."""
    is_folded = (np.array(layout.sizes) <= FOLD_UP_TO_IDS) & (np.array(layout.slots) == 1)
    is_folded[np.argmax(layout.sizes)] = False  # so that some field is pooled
    return np.flatnonzero(~is_folded), np.flatnonzero(is_folded)


def folding_pays(layout: Layout, width: int) -> bool:
    return width >= FOLD_FROM_WIDTH and len(arrangement(layout)[1]) > 0


class FoldedEmbeddings(FieldEmbeddings):
    """ids → a dict. `pooled` is [rows, pooled fields, width]. `grid` [folded fields, ids, width]
    holds the vectors that the batch uses, and `places` [rows, folded fields] points into it."""

    def __init__(
        self, layout: Layout, width: int, knots: int = 0, l2: float = 0.0, id_dropout: float = 0.0
    ) -> None:
        super().__init__(layout, width, knots, l2, id_dropout)
        self.pooled, self.folded = arrangement(layout)
        # Each folded field has `_most` places in the grid, and an id's is `_shifts` away.
        self._most = int(np.take(layout.sizes, self.folded).max())
        starts = np.arange(len(self.folded)) * self._most
        self._shifts = np.int32(starts - layout.offsets[self.folded])
        self._final_grid: tf.Variable | None = None

    def precompute(self) -> None:
        super().precompute()
        sizes = np.take(self.layout.sizes, self.folded)
        ids = self.layout.offsets[self.folded, None] + np.arange(self._most) % sizes[:, None]
        self._final_grid = tf.Variable(tf.gather(self._final, ids), trainable=False)

    def call(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        ids, slots = tf.cast(ids, tf.int32), np.searchsorted(self.layout.field_of_slot, self.folded)
        places = tf.gather(ids, slots, axis=1) + self._shifts
        embedded = {"pooled": self.pool(ids, self.pooled, training), "places": places}
        if self._final_grid is not None and not training:
            return embedded | {"grid": tf.convert_to_tensor(self._final_grid)}
        counts = tf.math.bincount(places)  # spares `unique` its hashing
        used = tf.cast(tf.where(counts > 0)[:, 0], tf.int32)
        distinct = used - tf.gather(self._shifts, used // self._most)
        vectors = self.look_up(distinct, tf.gather(counts, used), tf.shape(ids)[0], training)
        grid = placed(vectors, used, len(self.folded) * self._most)
        return embedded | {"grid": tf.reshape(grid, [len(self.folded), self._most, self.width])}


class FoldedDense(Mixed, Layer):
    """What `FoldedEmbeddings` gives → W · (all fields' vectors) + b, blind to `hidden` fields."""

    def __init__(
        self, layout: Layout, width: int, units: int, hidden: Collection[int] = ()
    ) -> None:
        super().__init__()
        (pooled, folded), fans = arrangement(layout), (len(layout) * width, units)
        self.pooled = self.add_kernel((len(pooled) * width, units), *fans)
        self.folded = self.add_kernel((len(folded), width, units), *fans)
        self.bias = self.add_weight((units,), "zeros", name="bias")
        shown = [np.isin(fields, list(hidden), invert=True) for fields in (pooled, folded)]
        self.visible = (
            (np.repeat(shown[0], width)[:, None], shown[1][:, None, None]) if hidden else ()
        )
        self._is_final, self._per_id = False, None

    def precompute(self) -> None:
        """The next call, which has to be eager, stores the product for every id."""
        self._is_final, self._per_id = True, None

    def call(self, embedded: Embedded) -> tf.Tensor:
        kernel = self.pooled * self.visible[0] if self.visible else self.pooled
        pooled = tf.reshape(embedded["pooled"], [-1, kernel.shape[0]])
        total = tf.nn.bias_add(self.product(pooled, kernel), self.bias)
        if (per_id := self._per_id) is None:
            grid = embedded["grid"] * self.visible[1] if self.visible else embedded["grid"]
            per_id = tf.reshape(self.product(grid, self.folded), [-1, total.shape[-1]])
            if self._is_final:
                self._per_id = tf.Variable(per_id, trainable=False)
        return total + sum_of_fields(per_id, embedded["places"])
