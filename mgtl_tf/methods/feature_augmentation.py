"""A shared copy of the features and one per domain (Daumé, 2007)."""

import gin
import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.transfer import mean_log_loss


@gin.register
class FeatureAugmentation(Method):
    """A linear model on ⟨x, x, 0⟩ is a shared model plus the row's domain's own. Here both are
    whole networks, and a row's logit is their mean."""

    name = "feature_augmentation"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.copies = [self.networks.model() for _ in range(self.data.domains)]

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        return (self.model.predict(ids) + self.copies[TARGET].predict(ids)) / 2

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, losses=self.losses, layers=[self.model, *self.copies]))

    def losses(self, rows: Rows) -> Logs:
        _, logits, penalty = self.model.forward(rows)
        for domain, copy in enumerate(self.copies):
            places = tf.where(rows.domain == domain)
            own = copy.forward(rows.take(places[:, 0]))
            logits = tf.tensor_scatter_nd_add(logits, places, own.logits)
            penalty += own.penalty * tf.reduce_mean(tf.cast(rows.domain == domain, tf.float32))
        return {"loss": mean_log_loss(rows, logits / 2) + penalty / 4}
