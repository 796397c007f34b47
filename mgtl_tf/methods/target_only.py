"""The baseline that ignores the source."""

import gin

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.supervised import supervised


@gin.register
class TargetOnly(Method):
    name = "target_only"

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, source=False))
