"""Domain-adversarial training by gradient reversal (Ganin et al., 2016)."""

import gin
import tensorflow as tf

from mgtl_tf.bounds import Count, Strength
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.mgtl.rewards import discriminator_loss, mean_where
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.layers import Mlp


def reverse_gradient(values: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """The same values, whose gradient is multiplied by −`factor`."""
    return tf.stop_gradient((1 + factor) * values) - factor * values


@gin.configurable
class Dann(Method):
    """The reversal grows from 0 to `strength` over about `ramp_steps`, while the domain
    classifier is still too poor to learn from."""

    name = "dann"
    needs_target_labels = False

    def __init__(self, setup: Setup, strength: Strength = 0.1, ramp_steps: Count = 100) -> None:
        super().__init__(setup)
        self.strength, self.ramp_steps = strength, ramp_steps
        self.classifier = Mlp([self.model.encoder.width, 64], logit=True)
        self.steps = tf.Variable(0.0, trainable=False)

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, losses=self.losses, layers=[self.model, self.classifier]))

    def losses(self, rows: Rows) -> Logs:
        forward = self.model.forward(self.routed(rows))
        factor = self.strength * tf.tanh(2 * self.steps.assign_add(1) / self.ramp_steps)
        logits = self.classifier(reverse_gradient(forward.features, factor))
        is_target = rows.domain == TARGET
        right = tf.cast((logits > 0) == is_target, tf.float32)
        return {
            "loss": forward.loss(rows) + discriminator_loss(logits, rows.domain),
            "domain_accuracy": (mean_where(right, is_target) + mean_where(right, ~is_target)) / 2,
        }
