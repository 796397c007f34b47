"""An ensemble's towers, and the model that combines them."""

from collections.abc import Mapping, Sequence
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Layer, Model
from mgtl_tf.models.compact import CompactEmbeddings
from mgtl_tf.models.embeddings import FieldEmbeddings
from mgtl_tf.models.id_statistics import IdStatistics
from mgtl_tf.models.packed import Crosses, by_tower
from mgtl_tf.models.tower import Tower
from mgtl_tf.models.transfer import Heads, TransferModel, UserBackbone

FIRST_SCALE = 0.25  # of the usual first curves: no penalty removes the seed's mark on those


class Pack(TransferModel):
    """One member's towers: ids [rows, slots] → outputs [towers, rows, outputs]. They share no
    weight, only their lookups and products.

    Args:
        towers: how many.
        signals: if above 0, `IdStatistics` of so many signals replace the start of each vector that
            they cover.
        large_vectors: whether a large category has a vector beside those statistics.
        cross_rank: if above 0, the rank of `Crosses`.
        backbones: a layer for each tower, in place of the shared layers.
        sizes: those of `CompactEmbeddings`. Without `large_vectors` they are needed.

    The other arguments are `CtrTower`'s, and size one tower.
    """

    def __init__(
        self,
        layout: Layout,
        towers: int,
        width: int,
        shared_layers: Sequence[int],
        head_layers: Sequence[int],
        outputs: int,
        domains: int,
        common_head: bool,
        dropout: float,
        knots: int,
        l2: float,
        id_dropout: float,
        signals: int,
        large_vectors: bool,
        cross_rank: int,
        backbones: Sequence[keras.Layer] = (),
        sizes: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.towers, self.width, covered = towers, width, IdStatistics.covered(layout)
        kind = (
            partial(CompactEmbeddings, layout, sizes) if sizes else partial(FieldEmbeddings, layout)
        )
        self.embeddings = kind(towers * width, knots, l2, id_dropout)
        self.embeddings.table.assign(self.embeddings.table * towers**0.5)  # as in one tower
        if curves := self.embeddings.curves:
            curves.steps.assign(curves.steps * FIRST_SCALE)
        self.statistics = (
            IdStatistics(layout, signals, towers) if signals and len(covered) else None
        )
        self.crosses = Crosses(towers, len(layout), width, cross_rank) if cross_rank else None
        if backbones:
            self.backbone = UserBackbones(backbones, len(layout), width)
        else:
            self.backbone = Tower(layout, width, shared_layers, dropout, towers=towers)
        widths = [self.backbone.width, *head_layers]
        self.heads = Heads(widths, outputs, domains, common_head, towers)
        self._has_all_vectors = large_vectors or not layout.is_large.any()
        # Each field's place among the statistics, after a first one that is all zeros.
        self._places = np.zeros(len(layout), np.int32)
        self._places[covered] = 1 + np.arange(len(covered))

    def features(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        ids = tf.cast(ids, tf.int32)
        vectors = self.embeddings(ids, training=training)
        if self.statistics:
            vectors = self._with_statistics(vectors, self.statistics(ids, training=training))
        shape = self.towers, -1, len(self._places) * self.width
        values = tf.reshape(by_tower(vectors, self.towers), shape)
        return self.backbone(self.crosses(values) if self.crosses else values, training=training)

    def _with_statistics(self, vectors: tf.Tensor, found: tf.Tensor) -> tf.Tensor:
        width = self.width
        used = min(found.shape[-1], (width + 1) // 2 if self._has_all_vectors else width)
        found = tf.pad(found[..., :used], [[0, 0], [1, 0], [0, 0], [0, width - used]])
        found = tf.reshape(found, [-1, found.shape[1], self.towers * width])
        is_free = (self._places[:, None] == 0) | (np.arange(width) >= used)
        is_free = np.tile(is_free, self.towers).astype(np.float32)
        return vectors * is_free + tf.gather(found, self._places, axis=1)


class UserBackbones(Layer):
    """[towers, rows, fields · width] → [towers, rows, features], by a user's layer for each."""

    def __init__(self, layers: Sequence[keras.Layer], fields: int, width: int) -> None:
        super().__init__()
        self._shape = -1, fields, width
        self.each = [UserBackbone(layer, tf.zeros([2, fields, width])) for layer in layers]
        self.width = self.each[0].width

    def call(self, values: tf.Tensor, training: bool = False) -> tf.Tensor:
        pairs = zip(self.each, tf.unstack(values), strict=True)
        return tf.stack([one(tf.reshape(v, self._shape), training=training) for one, v in pairs])


class Ensemble(Model):
    """ids → the sum of each member's outputs times its share, by default an equal one.

    A member's outputs are the mean of its towers', of which it has one for each validation fold.
    """

    def __init__(
        self, members: Mapping[str, TransferModel], shares: Mapping[str, float] | None = None
    ) -> None:
        super().__init__()
        self.members = dict(members)
        self._shares = [shares[name] if shares else 1 / len(members) for name in members]

    def by_tower(self, ids: tf.Tensor) -> tf.Tensor:
        """[rows, members, folds, outputs]."""
        return tf.transpose(tf.stack([pack(ids) for pack in self.members.values()]), [2, 0, 1, 3])

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        shares = np.array(self._shares, np.float32)[:, None]
        return tf.reduce_sum(tf.reduce_mean(self.by_tower(ids), 2) * shares, 1)
