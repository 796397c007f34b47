"""The paper's "TL method": a shared encoder and a head per domain, on every source row."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.final import train_delivered


class Shared(Method):
    """One model for all domains, with a head for each."""

    name = "shared"
    only_chooses_rows = True

    def train(self, fit: Fit) -> None:
        train_delivered(self, fit, self.name)
