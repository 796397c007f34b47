"""The baseline that ignores the source."""

from mgtl_tf.methods.base import Fit, Method, Setup
from mgtl_tf.methods.ensemble import final_phase


class TargetOnly(Method):
    """Trains on the target alone."""

    name = "target_only"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, has_ensemble=True)

    def train(self, fit: Fit) -> None:
        fit(final_phase(self, self.name, source=False))
