"""A shared copy of the features and one per domain (Daumé, 2007)."""

import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.predictors import Averaged


class FeatureAugmentation(Method):
    """A linear model on ⟨x, x, 0⟩ is a shared model plus the row's domain's own. Here both are
    whole networks, and a row's outputs are their mean."""

    name = "feature_augmentation"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.copies = self.track(
            "copies", [self.networks.model() for _ in range(self.data.domains)]
        )
        self.predictor = Averaged(self.model, self.copies[TARGET])

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, losses=self.losses, layers=[self.model, *self.copies]))

    def losses(self, rows: Rows) -> Logs:
        _, outputs, penalty = self.forward(rows)
        for domain, copy in enumerate(self.copies):
            places = tf.where(rows.domain == domain)
            own = self.forward(rows.take(places[:, 0]), copy)
            outputs = tf.tensor_scatter_nd_add(outputs, places, own.outputs)
            penalty += own.penalty * tf.reduce_mean(tf.cast(rows.domain == domain, tf.float32))
        return {"loss": self.objective.loss(rows, outputs / 2) + penalty / 4}
