"""The baseline that sees target rows in validation alone."""

from mgtl_tf.methods.base import Fit, Method
from mgtl_tf.methods.supervised import source_as_target, supervised


class SourceOnly(Method):
    """Trains the target's head on the source."""

    name = "source_only"
    needs_target_labels = False

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, target=False, rows=source_as_target))
