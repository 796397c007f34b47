"""Consensus regularisation (Luo et al., 2008)."""

import tensorflow as tf

from mgtl_tf.bounds import Count, Strength
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.mgtl.rewards import mean_where
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.predictors import Committee


class Consensus(Method):
    """A classifier per source, on the shared features, rewarded for agreeing on the target's rows:
    (2p̄ − 1)², where p̄ is their mean probability. Each also learns the target's labels.

    Args:
        strength: of that reward, against the log loss.
        parts: into how many a lone source is split, by the sum of a row's ids.
    """

    name = "consensus"
    needs_target_labels = False
    needs_binary_labels = True

    def __init__(self, setup: Setup, strength: Strength = 0.02, parts: Count = 3) -> None:
        super().__init__(setup)
        self.strength, self.is_split = strength, self.data.domains == 2
        count = parts if self.is_split else self.data.domains - 1
        self.predictor = self.committee = Committee(self.model, count)
        if self.is_split:
            self.data.notes.append(
                f"consensus needs several sources: it splits this one in {parts}."
            )

    def train(self, fit: Fit) -> None:
        layers = [self.model.embeddings, self.model.backbone, *self.committee.voters]
        fit(supervised(self, self.name, losses=self.losses, layers=layers))

    def losses(self, rows: Rows) -> Logs:
        features, _, penalty = self.forward(rows)
        votes, is_target = self.committee.votes(features), rows.domain == TARGET
        count = votes.shape[1]
        owner = tf.reduce_sum(rows.ids % count, 1) % count if self.is_split else rows.domain - 1
        shares = tf.where(is_target[:, None], 1 / count, tf.one_hot(owner, count))
        losses = self.objective.row_losses(rows.label[:, None, None], votes[..., None])
        consensus = mean_where(tf.square(2 * tf.reduce_mean(tf.sigmoid(votes), 1) - 1), is_target)
        loss = (
            mean_where(losses, rows.weight[:, None] * shares) + penalty - self.strength * consensus
        )
        return {"loss": loss, "consensus": consensus}
