"""Weights source rows by the density ratio that a domain classifier implies."""

from dataclasses import replace

import tensorflow as tf

from mgtl_tf.bounds import Count, Positive
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Fit, Logs, Setup
from mgtl_tf.methods.mgtl.rewards import discriminator_loss
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.methods.toolbox.weighting import Weighting


class ImportanceWeighting(Weighting):
    """With both domains weighing the same in its loss, the classifier's odds D / (1 − D) are
    P_target(x) / P_source(x). They are scaled to a mean of 1.

    Args:
        bound: the greatest weight.
        classifier_steps: how long the classifier trains.
    """

    name = "importance_weighting"

    def __init__(self, setup: Setup, bound: Positive = 10.0, classifier_steps: Count = 150) -> None:
        super().__init__(setup)
        self.bound, self.classifier_steps = bound, classifier_steps
        self.embeddings = self.track("embeddings", self.networks.model().embeddings)
        self.classifier = self.track("classifier", self.networks.discriminator())
        self.shift = self.variable("shift", 0.0)

    def log_odds(self, ids: tf.Tensor) -> tf.Tensor:
        return self.classifier(self.embeddings(ids))[:, 0]

    def learn_weights(self, fit: Fit) -> None:
        def losses(rows: Rows) -> Logs:
            return {"loss": discriminator_loss(self.log_odds(rows.ids), rows.domain)}

        layers = [self.embeddings, self.classifier]
        phase = supervised(self, f"{self.name}/classifier", losses=losses, layers=layers)
        fit(replace(phase, validates=False).limited_to(self.classifier_steps))
        logits = self.log_odds(self.data.source.sample(10_000).ids)
        self.shift.assign(tf.reduce_logsumexp(logits) - tf.math.log(float(len(logits))))

    def weight(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.minimum(tf.exp(self.log_odds(ids) - self.shift), self.bound)
