"""Domain-adversarial training by gradient reversal (Ganin et al., 2016)."""

import tensorflow as tf

from mgtl_tf.bounds import Count, Strength
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.mgtl.rewards import discriminator_loss, mean_where
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.layers import mlp


def reverse_gradient(values: tf.Tensor, factor: tf.Tensor) -> tf.Tensor:
    """The same values, whose gradient is multiplied by −`factor`."""
    return tf.stop_gradient((1 + factor) * values) - factor * values


class Dann(Method):
    """Hides the domain from a classifier on the shared features.

    Args:
        strength: of the reversed gradient.
        ramp_steps: over about so many steps it grows from 0, while the classifier is still too
            poor to learn from.
    """

    name = "dann"
    needs_target_labels = False

    def __init__(self, setup: Setup, strength: Strength = 0.1, ramp_steps: Count = 100) -> None:
        super().__init__(setup)
        self.strength, self.ramp_steps = strength, ramp_steps
        self.classifier = self.track("classifier", mlp([self.model.backbone.width, 64], 1))
        self.steps = self.variable("steps", 0.0)

    def train(self, fit: Fit) -> None:
        fit(supervised(self, self.name, losses=self.losses, layers=[self.model, self.classifier]))

    def losses(self, rows: Rows) -> Logs:
        forward = self.forward(rows)
        factor = self.strength * tf.tanh(2 * self.steps.value.assign_add(1) / self.ramp_steps)
        logits = self.classifier(reverse_gradient(forward.features, factor))[:, 0]
        is_target = rows.domain == TARGET
        right = tf.cast((logits > 0) == is_target, tf.float32)
        return {
            "loss": self.loss(rows, forward) + discriminator_loss(logits, rows.domain),
            "domain_accuracy": (mean_where(right, is_target) + mean_where(right, ~is_target)) / 2,
        }
