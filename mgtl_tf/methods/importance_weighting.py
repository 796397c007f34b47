"""Weights source rows by the density ratio that a domain classifier implies."""

from dataclasses import replace

import gin
import tensorflow as tf

from mgtl_tf.bounds import Count, Positive
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Setup
from mgtl_tf.methods.mgtl.rewards import discriminator_loss
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.methods.weighting import Weighting
from mgtl_tf.models.transfer import Chain


@gin.configurable
class ImportanceWeighting(Weighting):
    """With both domains weighing the same in its loss, the classifier's odds D / (1 − D) are
    P_target(x) / P_source(x). They are scaled to a mean of 1 and capped at `bound`."""

    name = "importance_weighting"

    def __init__(self, setup: Setup, bound: Positive = 10.0, classifier_steps: Count = 150) -> None:
        super().__init__(setup)
        self.bound, self.classifier_steps = bound, classifier_steps
        self.classifier = Chain(self.networks.model().embeddings, self.networks.discriminator())
        self.shift = tf.Variable(0.0, trainable=False)

    def learn_weights(self, fit: Fit) -> None:
        def losses(rows: Rows) -> Logs:
            return {"loss": discriminator_loss(self.classifier(rows.ids), rows.domain)}

        phase = supervised(self, f"{self.name}/classifier", losses=losses, layers=[self.classifier])
        fit(replace(phase, validates=False).lasting(self.classifier_steps))
        logits = self.classifier(self.data.source.sample(10_000).ids)
        self.shift.assign(tf.reduce_logsumexp(logits) - tf.math.log(float(len(logits))))

    def weight(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.exp(self.classifier(ids) - self.shift), self.bound)
