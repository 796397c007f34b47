"""An ensemble's towers, and the model that combines them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Layer, Model
from mgtl_tf.models.id_statistics import IdStatistics
from mgtl_tf.models.tables import CtrTower
from mgtl_tf.models.transfer import TransferModel

FIRST_SCALE = 0.25  # of the usual first curves: no penalty removes the seed's mark on those
CROSS_GAIN = 3  # vectors start small, and their products smaller still


class Crosses(Layer):
    """x → x + x ⊙ (x · down · up + bias), on all the fields' vectors [rows, fields, width] at once.
    It is DCN-V2's cross layer of low `rank` (Wang et al., 2021)."""

    def __init__(self, fields: int, width: int, rank: int) -> None:
        super().__init__()
        self.down = self.add_kernel((fields, width, rank), fields * width, rank)
        self.up = self.add_kernel((fields, width, rank), rank, fields * width)
        self.bias = self.add_weight((fields, width), "zeros")

    def call(self, vectors: tf.Tensor) -> tf.Tensor:
        down, up = (tf.reshape(one, [-1, one.shape[-1]]) for one in (self.down, self.up))
        flat = tf.reshape(vectors, [-1, down.shape[0]])
        gate = tf.matmul(tf.matmul(flat, down), up, transpose_b=True)
        gate = tf.nn.bias_add(gate, tf.reshape(self.bias, [-1]))
        return tf.reshape(flat * (1 + CROSS_GAIN * gate), [-1, *vectors.shape[1:]])


class MemberTower(CtrTower):
    """A `CtrTower` that may change the fields' vectors before its shared layers read them.

    Args:
        layout: the fields of a row.
        signals: if above 0, `IdStatistics` of so many signals replace the start of each vector that
            they cover.
        large_vectors: whether a large category has a vector beside those statistics.
        cross_rank: if above 0, the rank of `Crosses`.
        tower: the arguments of `CtrTower`.
    """

    def __init__(
        self,
        layout: Layout,
        signals: int = 0,
        large_vectors: bool = True,
        cross_rank: int = 0,
        **tower: Any,
    ) -> None:
        super().__init__(layout, **tower)
        if curves := self.embeddings.curves:
            curves.steps.assign(curves.steps * FIRST_SCALE)
        width, covered = self.embeddings.table.shape[1], IdStatistics.covered(layout)
        self.statistics = IdStatistics(layout, signals) if signals and len(covered) else None
        self.crosses = Crosses(len(layout), width, cross_rank) if cross_rank else None
        self._is_read = (~layout.is_large | large_vectors)[layout.field_of_slot].astype(np.int32)
        # Each field's place among the statistics, after a first one that is all zeros.
        self._places = np.zeros(len(layout), np.int32)
        self._places[covered] = 1 + np.arange(len(covered))

    def features(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        ids = tf.cast(ids, tf.int32)
        vectors = self.embeddings(ids * self._is_read, training=training)
        if self.statistics:
            width = vectors.shape[-1]
            used = min(self.statistics.width, (width + 1) // 2 if self._is_read.all() else width)
            found = self.statistics(ids, training=training)[..., :used]
            found = tf.pad(found, [[0, 0], [1, 0], [0, width - used]])
            is_free = (self._places[:, None] == 0) | (np.arange(width) >= used)
            vectors = vectors * np.float32(is_free) + tf.gather(found, self._places, axis=1)
        return self.backbone(self.crosses(vectors) if self.crosses else vectors, training=training)


class Ensemble(Model):
    """ids → the sum of each member's outputs times its share, by default an equal one.

    A member's outputs are the mean of its towers', of which it has one for each validation fold.
    """

    def __init__(
        self,
        members: Mapping[str, Sequence[TransferModel]],
        shares: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.members = {name: list(towers) for name, towers in members.items()}
        self._shares = [shares[name] if shares else 1 / len(members) for name in members]

    def by_tower(self, ids: tf.Tensor) -> tf.Tensor:
        """[rows, members, folds, outputs]."""
        members = ([tower(ids) for tower in towers] for towers in self.members.values())
        return tf.stack([tf.stack(outputs, 1) for outputs in members], 1)

    def call(self, ids: tf.Tensor) -> tf.Tensor:
        shares = np.array(self._shares, np.float32)[:, None]
        return tf.reduce_sum(tf.reduce_mean(self.by_tower(ids), 2) * shares, 1)
