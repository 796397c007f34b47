"""The paper's "TL method": a shared encoder and a head per domain, on every source row."""

import gin

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.supervised import supervised


@gin.register
class Shared(Method):
    name = "shared"

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name))
