"""What the instance-weighting methods share: train on all source rows, each with a weight."""

from abc import abstractmethod

import tensorflow as tf

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Fit, Method
from mgtl_tf.methods.supervised import supervised


class Weighting(Method):
    needs_target_labels = False
    bound: float

    @abstractmethod
    def learn_weights(self, fit: Fit) -> None: ...

    @abstractmethod
    def weight(self, ids: tf.Tensor) -> tf.Tensor:
        """β(x), an estimate of P_target(x) / P_source(x), from 0 to `bound`."""

    def source_score(self, rows: Rows) -> tf.Tensor:
        return self.weight(rows.ids) / self.bound

    def train(self, fit: Fit) -> None:
        def rows(batch: Batch) -> Rows:
            source = batch.source
            weighted = source._replace(weight=source.weight * self.weight(source.ids))
            return Rows.join([weighted, batch.target])

        self.learn_weights(fit)
        fit(supervised(self, self.name, rows=rows))
