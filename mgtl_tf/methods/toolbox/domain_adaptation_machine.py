"""The domain adaptation machine (Duan et al., 2012)."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from mgtl_tf.bounds import Strength
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.mgtl.rewards import mean_where
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.methods.toolbox.distances import squared_mmd

SAMPLE_ROWS = 500


class DomainAdaptationMachine(Method):
    """Trains a model per source, then the target's with two regularisers on its predictions.

    Args:
        agreement_weight: of Fast-DAM's, Σ_s γ_s (f_T − f_s)² on target rows.
        universum_weight: of Univer-DAM's, which pulls the predictions for source rows to the
            target's mean label. 0 is Fast-DAM.
        sharpness: how much nearer sources count for more: γ_s ∝ exp(−sharpness · MMD²_s).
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
        self.sharpness = sharpness
        self.base = self.track("base", self.networks.model())  # a head per source
        self.relevance = self.variable("relevance", tf.zeros(self.data.domains - 1))

    def opinions(self, ids: tf.Tensor) -> tf.Tensor:
        """Each source's outputs: [rows, sources, outputs]."""
        features, sources = self.base.features(ids), range(1, self.data.domains)
        return tf.stack([self.base.heads(features, domain=domain) for domain in sources], 1)

    def train(self, fit: Fit) -> None:
        phase = supervised(
            self,
            f"{self.name}/sources",
            target=False,
            losses=lambda rows: {"loss": self.loss(rows, self.forward(rows, self.base))},
            layers=[self.base],
        )
        fit(replace(phase, validated=lambda ids: tf.reduce_mean(self.opinions(ids), 1)))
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
        forward, expected = self.forward(rows.as_target()), self.objective.expected
        own, usual = (
            expected(forward.outputs),
            expected(np.float32(self.objective.usual_outputs(TARGET))),
        )
        gaps = tf.reduce_sum(tf.square(own[:, None] - expected(self.opinions(rows.ids))), -1)
        disagreement = mean_where(tf.linalg.matvec(gaps, self.relevance), is_target)
        universum = mean_where(tf.reduce_sum(tf.square(own - usual), 1), ~is_target)
        loss = self.loss(
            rows._replace(weight=rows.weight * tf.cast(is_target, tf.float32)), forward
        )
        loss += self.agreement_weight * disagreement + self.universum_weight * universum
        return {"loss": loss, "disagreement": disagreement, "universum": universum}
