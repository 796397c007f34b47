"""Aligns the domains' shared features by maximum mean discrepancy."""

import gin

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.distances import by_domain, squared_mmd
from mgtl_tf.methods.supervised import supervised

KERNEL_ROWS = 256  # of each domain per batch: the kernel costs their square


@gin.configurable
class Mmd(Method):
    """Minimises log loss + `strength` · MMD²."""

    name = "mmd"
    needs_target_labels = False

    def __init__(self, setup: Setup, strength: Strength = 0.3) -> None:
        super().__init__(setup)
        self.strength = strength

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, losses=self.losses))

    def losses(self, rows: Rows) -> Logs:
        forward = self.model.forward(self.routed(rows))
        source, target = by_domain(forward.features, rows.domain)
        distance = squared_mmd(source[:KERNEL_ROWS], target[:KERNEL_ROWS])
        return {"loss": forward.loss(rows) + self.strength * distance, "squared_mmd": distance}
