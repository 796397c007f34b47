"""The networks, as Keras models that need neither gin nor a run.

`CtrTower`, `Selector` and `Discriminator` are for tables. `Dam`, `PairSelector` and
`PairDiscriminator` are for sentence pairs. Importing this package lets `keras.saving.load_model`
open any of them, and a saved `run.model`.
"""

from mgtl_tf.data.features.layout import Layout
from mgtl_tf.models import (  # noqa: F401  (they register)
    cross_encoder,
    members,
    outputs,
    predictors,
    preprocessing,
)
from mgtl_tf.models.optimizer import LazyAdam
from mgtl_tf.models.pairs import Dam, PairDiscriminator, PairSelector
from mgtl_tf.models.tables import CtrTower, Discriminator, Selector

__all__ = [
    "CtrTower",
    "Dam",
    "Discriminator",
    "Layout",
    "LazyAdam",
    "PairDiscriminator",
    "PairSelector",
    "Selector",
]
