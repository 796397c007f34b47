"""The baseline that ignores the source."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.ensemble import final_phase


class TargetOnly(Method):
    """Trains on the target alone."""

    name = "target_only"
    ends_with_final_phase = True

    def train(self, fit: Fit) -> None:
        fit(final_phase(self, self.name, source=False))
