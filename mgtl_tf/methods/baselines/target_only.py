"""The baseline that ignores the source."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.final import train_delivered


class TargetOnly(Method):
    """Trains on the target alone."""

    name = "target_only"
    only_chooses_rows = True
    reads_source = False

    def train(self, fit: Fit) -> None:
        train_delivered(self, fit, self.name, source=False)
