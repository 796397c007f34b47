"""The paper's "TL method": a shared encoder and a head per domain, on every source row."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.ensemble import final_phase


class Shared(Method):
    """One model for all domains, with a head for each."""

    name = "shared"
    ends_with_final_phase = True

    def train(self, fit: Fit) -> None:
        fit(final_phase(self, self.name))
