"""Consensus regularisation (Luo et al., 2008)."""

import gin
import tensorflow as tf

from mgtl_tf.bounds import Count, Strength
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Fit, Logs, Method, Setup
from mgtl_tf.methods.mgtl.rewards import mean_where
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.layers import Mlp
from mgtl_tf.models.transfer import mean_log_loss


@gin.configurable
class Consensus(Method):
    """A classifier per source, on the shared encoder, rewarded for agreeing on the target's rows:
    (2p̄ − 1)², where p̄ is their mean probability. Each also learns the target's labels.

    A lone source is split into `parts` by the sum of a row's ids.
    """

    name = "consensus"
    needs_target_labels = False

    def __init__(self, setup: Setup, strength: Strength = 0.02, parts: Count = 3) -> None:
        super().__init__(setup)
        self.strength, self.is_split = strength, self.data.domains == 2
        count = parts if self.is_split else self.data.domains - 1
        self.voters = [Mlp([self.model.encoder.width, 16], logit=True) for _ in range(count)]
        if self.is_split:
            self.data.notes.append(
                f"consensus needs several sources: it splits this one in {parts}."
            )

    def votes(self, features: tf.Tensor) -> tf.Tensor:
        return tf.stack([voter(features) for voter in self.voters], 1)

    def predict(self, ids: tf.Tensor) -> tf.Tensor:
        """The logit of the mean probability."""
        votes = self.votes(self.model.features(ids))
        yes, no = (tf.reduce_logsumexp(tf.math.log_sigmoid(side), 1) for side in (votes, -votes))
        return yes - no

    def train(self, fit: Fit) -> None:
        layers = [self.model.embeddings, self.model.encoder, *self.voters]
        fit(supervised(self, self.name, losses=self.losses, layers=layers))

    def losses(self, rows: Rows) -> Logs:
        features, _, penalty = self.model.forward(rows)
        votes, is_target, count = self.votes(features), rows.domain == TARGET, len(self.voters)
        owner = tf.reduce_sum(rows.ids % count, 1) % count if self.is_split else rows.domain - 1
        shares = tf.where(is_target[:, None], 1 / count, tf.one_hot(owner, count))
        each = rows._replace(label=rows.label[:, None], weight=rows.weight[:, None] * shares)
        consensus = mean_where(tf.square(2 * tf.reduce_mean(tf.sigmoid(votes), 1) - 1), is_target)
        loss = mean_log_loss(each, votes) + penalty - self.strength * consensus
        return {"loss": loss, "consensus": consensus}
