"""The baseline that sees target rows in validation alone."""

import gin
import tensorflow as tf

from mgtl_tf.data.store import Rows
from mgtl_tf.methods.base import Batch, Fit, Method
from mgtl_tf.methods.supervised import supervised


def source_as_target(batch: Batch) -> Rows:
    """The source's rows, sent through the head that will serve the target."""
    return batch.source._replace(domain=tf.zeros_like(batch.source.domain))


@gin.register
class SourceOnly(Method):
    name = "source_only"
    needs_target_labels = False

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, target=False, rows=source_as_target))
