"""Embeddings with no row for an id that they will never learn.

The vocabulary is the source's too, so a model of the target alone would leave most rows unused.
Training keeps five numbers for each weight, and the export holds it once more.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import LARGE_FROM_IDS, Layout
from mgtl_tf.models.base import Embedded
from mgtl_tf.models.embeddings import FieldEmbeddings


def compact_places(
    layout: Layout, is_learnt: np.ndarray, is_read: np.ndarray
) -> tuple[list[int], np.ndarray]:
    """Each field's size in a table of the ids that are learnt, and each id's place there. A field's
    other ids share one place. The ids of a field that is not read are padding."""
    sizes, places = list[int](), np.zeros(layout.table_size, np.int64)
    for field, size in enumerate(layout.sizes):
        is_kept = is_learnt[layout.ids_of(field)] & is_read[field]
        is_kept[:2] = True  # missing and unseen
        own = np.where(is_kept, np.cumsum(is_kept) - 1, is_kept.sum())
        fewer = max(int(own.max()) + 1, LARGE_FROM_IDS)  # so that a large field stays one
        if fewer >= size or layout.ordered[field] or field in layout.vectors:
            own, fewer = np.arange(size), size
        places[layout.ids_of(field)] = (1 + sum(sizes) + own) * is_read[field]
        sizes.append(fewer)
    return sizes, places


class CompactEmbeddings(FieldEmbeddings):
    """It takes the ids of `layout`, and its fields have these `sizes`. `compact_places` gives
    both those and the values to assign to `places`."""

    def __init__(
        self,
        layout: Layout,
        sizes: Sequence[int],
        width: int,
        knots: int,
        l2: float,
        id_dropout: float,
    ) -> None:
        super().__init__(replace(layout, sizes=sizes), width, knots, l2, id_dropout)
        # In int64, since a GPU would keep int32 on the host.
        self.places = self.add_weight((layout.table_size,), "zeros", "int64", trainable=False)

    def set_counts(self, id_counts: np.ndarray) -> None:
        super().set_counts(np.bincount(self.places.numpy(), id_counts, self.layout.table_size))

    def call(self, ids: tf.Tensor, training: bool = False) -> Embedded:
        return super().call(tf.gather(self.places.value, ids), training)
