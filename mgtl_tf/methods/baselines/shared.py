"""The paper's "TL method": a shared encoder and a head per domain, on every source row."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.supervised import supervised


class Shared(Method):
    """One model for all domains, with a head for each."""

    name = "shared"

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name))
