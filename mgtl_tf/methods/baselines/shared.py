"""The paper's "TL method": a shared encoder and a head per domain, on every source row."""

from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.ensemble import final_phase


class Shared(Method):
    """One model for all domains, with a head for each."""

    name = "shared"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, has_ensemble=True)

    def train(self, fit: Fit) -> None:
        fit(final_phase(self, self.name))
