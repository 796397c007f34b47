"""The domain adaptation machine (Duan et al., 2012)."""

from dataclasses import replace

import gin
import tensorflow as tf

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.distances import squared_mmd
from mgtl_tf.methods.mgtl.rewards import mean_where
from mgtl_tf.methods.supervised import supervised

SAMPLE_ROWS = 500


@gin.configurable
class DomainAdaptationMachine(Method):
    """Trains a classifier per source, then the target's with two regularisers.

    Fast-DAM's: Σ_s γ_s (f_T − f_s)² on target rows, where γ_s ∝ exp(−`sharpness` · MMD²_s).
    Univer-DAM's: f_T² on source rows, which stand in for a universum. Its weight 0 is Fast-DAM.
    Both act on probabilities, the second around the target's base rate.
    """

    name = "domain_adaptation_machine"

    def __init__(
        self,
        setup: Setup,
        agreement_weight: Strength = 3.0,
        universum_weight: Strength = 0.05,
        sharpness: Strength = 10.0,
    ) -> None:
        super().__init__(setup)
        self.agreement_weight, self.universum_weight = agreement_weight, universum_weight
        self.sharpness, self.base = sharpness, self.networks.model()  # a head per source
        self.relevance = tf.Variable(tf.zeros(self.data.domains - 1), trainable=False)

    def opinions(self, ids: tf.Tensor) -> tf.Tensor:
        """Each source classifier's logit: [rows, sources]."""
        embedded = self.base.embed(ids)
        return tf.stack([self.base.logits(embedded, d) for d in range(1, self.data.domains)], 1)

    def train(self, fit: Fit) -> None:
        phase = supervised(
            self,
            f"{self.name}/sources",
            target=False,
            losses=lambda rows: {"loss": self.base.loss(rows)},
            layers=[self.base],
        )
        fit(replace(phase, predictor=lambda ids: tf.reduce_mean(self.opinions(ids), 1)))
        target = self.base.features(self.data.target.sample(SAMPLE_ROWS).ids)
        rows = self.data.source.sample(SAMPLE_ROWS * self.data.domains)
        distances = [
            squared_mmd(self.base.features(ids), target) if len(ids) else 2.0
            for ids in (rows.ids[rows.domain == d] for d in range(1, self.data.domains))
        ]
        self.relevance.assign(tf.nn.softmax(-self.sharpness * tf.stack(distances)))
        phase = supervised(self, self.name, losses=self.losses)
        # Source rows are only the universum here, so a few will do.
        sizes = self.recipe.schedule(self.data, source=False)
        fit(replace(phase, schedule=replace(sizes, source_batch=sizes.target_batch)))

    def losses(self, rows: Rows) -> Logs:
        is_target = rows.domain == TARGET
        forward = self.model.forward(rows.as_target())
        own, theirs = tf.sigmoid(forward.logits), tf.sigmoid(self.opinions(rows.ids))
        gaps = tf.linalg.matvec(tf.square(own[:, None] - theirs), self.relevance)
        disagreement = mean_where(gaps, is_target)
        universum = mean_where(tf.square(own - self.data.target.base_rate), ~is_target)
        loss = forward.loss(rows._replace(weight=rows.weight * tf.cast(is_target, tf.float32)))
        loss += self.agreement_weight * disagreement + self.universum_weight * universum
        return {"loss": loss, "disagreement": disagreement, "universum": universum}
