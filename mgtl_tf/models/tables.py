"""The three networks for rows of a table.

layout = Layout(sizes=[1000, 50])           # two fields, with so many ids each
ids = layout.join(per_field_ids)            # [rows, 2]
model = CtrTower(layout)
model.compile(LazyAdam(), keras.losses.BinaryCrossentropy(from_logits=True))
model.fit(ids, clicks)
"""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models.base import Embedded, Model
from mgtl_tf.models.embeddings import FieldEmbeddings
from mgtl_tf.models.fast.folding import FoldedEmbeddings
from mgtl_tf.models.layers import dense, mlp
from mgtl_tf.models.tower import Tower, first_layer
from mgtl_tf.models.transfer import Heads, RowSelector, TransferModel, UserBackbone


class CtrTower(TransferModel):
    """The click model: ids [rows, slots] → logits [rows, outputs].

    Args:
        layout: the fields of a row.
        width: of each field's embedding.
        shared_layers: the units of the ReLU layers that all domains share.
        head_layers: the units of each head's ReLU layers.
        outputs: 1, or the number of classes.
        domains: how many heads. The first is the target's.
        common_head: whether each head corrects a common one.
        dropout: the share of the first layer's units that training drops.
        knots, l2, id_dropout: see `FieldEmbeddings`. The first two need `adapt`.
        backbone: a layer from [rows, fields, width] to features, in place of the shared layers.
        fold: whether to use the twins in `fast/folding.py`, which suit wide embeddings.
    """

    def __init__(
        self,
        layout: Layout,
        width: int = 16,
        shared_layers: Sequence[int] = (128, 64),
        head_layers: Sequence[int] = (),
        outputs: int = 1,
        domains: int = 1,
        common_head: bool = False,
        dropout: float = 0.0,
        knots: int = 0,
        l2: float = 0.0,
        id_dropout: float = 0.0,
        backbone: keras.Layer | None = None,
        fold: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        embeddings = FoldedEmbeddings if fold else FieldEmbeddings
        self.embeddings = embeddings(layout, width, knots, l2, id_dropout)
        if backbone is None:
            self.backbone = Tower(layout, width, shared_layers, dropout, fold)
        else:
            self.backbone = UserBackbone(backbone, tf.zeros([2, len(layout), width]))
        self.heads = Heads([self.backbone.width, *head_layers], outputs, domains, common_head)


class Discriminator(Model):
    """Embedded fields [rows, fields, width] → a logit [rows, 1], high for the target's rows.

    It does not see the `hidden` fields. With no `layers` it is a sum of one term per field.
    """

    def __init__(
        self,
        layout: Layout,
        width: int = 16,
        layers: Sequence[int] = (32,),
        hidden: Sequence[int] = (),
        fold: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.first = first_layer(layout, width, layers[0] if layers else 1, fold, hidden)
        self.rest = mlp(layers) if layers else None
        self.last = dense(layers[-1], 1) if layers else None

    def features(self, embedded: Embedded) -> tf.Tensor:
        """The last hidden layer."""
        values = self.first(embedded)
        return self.rest(tf.nn.relu(values)) if self.rest else values

    def call(self, embedded: Embedded) -> tf.Tensor:
        features = self.features(embedded)
        return self.last(features) if self.last else features


class Selector(RowSelector):
    """ids [rows, slots] → the logit [rows, 1] of keeping each row.

    It is a discriminator's network on embeddings of its own.
    """

    def __init__(
        self,
        layout: Layout,
        width: int = 4,
        layers: Sequence[int] = (),
        sources: int = 1,
        fold: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(sources, **kwargs)
        self.embeddings = (FoldedEmbeddings if fold else FieldEmbeddings)(layout, width)
        self.network = Discriminator(layout, width, layers, fold=fold)
        if not layers:
            # Every row starts with the same score, so that chance drops none.
            self.embeddings.table.assign(np.zeros(self.embeddings.table.shape))
