"""Aligns the domains' shared features by maximum mean discrepancy."""

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.methods.toolbox.distances import by_domain, squared_mmd

KERNEL_ROWS = 256  # of each domain per batch: the kernel costs their square


class Mmd(Method):
    """Adds the squared MMD between the domains' features to the loss.

    Args:
        strength: its weight.
    """

    name = "mmd"
    needs_target_labels = False

    def __init__(self, setup: Setup, strength: Strength = 0.3) -> None:
        super().__init__(setup)
        self.strength = strength

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, losses=self.losses))

    def losses(self, rows: Rows) -> Logs:
        forward = self.forward(rows)
        source, target = by_domain(forward.features, rows.domain)
        distance = squared_mmd(source[:KERNEL_ROWS], target[:KERNEL_ROWS])
        return {
            "loss": self.loss(rows, forward) + self.strength * distance,
            "squared_mmd": distance,
        }
