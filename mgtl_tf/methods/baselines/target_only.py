"""The baseline that ignores the source."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.supervised import supervised


class TargetOnly(Method):
    """Trains on the target alone."""

    name = "target_only"

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, source=False))
