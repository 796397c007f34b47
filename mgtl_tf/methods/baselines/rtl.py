"""An RTL-style selector: an actor and a critic, rewarded by validation alone.

It follows the MGTL paper's account of Qu et al. (2019), not that paper itself.
"""

from functools import partial

import keras
import tensorflow as tf

from mgtl_tf.bounds import Count, Probability
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Method, Phase, Setup, for_each
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.models.layers import mlp


class Rtl(Method):
    """A row's state includes its loss, so this method cannot score rows without their labels.

    Args:
        discount: by which each later batch's reward counts for less.
        reward_rows: how many validation rows grade each batch.
    """

    name = "rtl"

    def __init__(
        self, setup: Setup, discount: Probability = 0.75, reward_rows: Count = 128
    ) -> None:
        super().__init__(setup)
        self.discount, self.seeds = discount, self.track("seeds", keras.random.SeedGenerator())
        widths = [self.model.backbone.width + 2 + 2 * self.objective.outputs, 32]
        self.actor, self.critic = (self.track(name, mlp(widths, 1)) for name in ("actor", "critic"))
        self.validation_loss = rewards.validation_loss(self.model, self.data, reward_rows)

    def train(self, fit: Fit) -> None:
        learners = self.learner(self.model), self.learner(self.actor, self.critic)
        episode, schedule = partial(self.episode, *learners), self.recipe.schedule(self.data)
        fit(Phase(self.name, episode, schedule, learners, validates=True))

    def episode(self, learner: Learner, agent_learner: Learner, batches: Batch) -> Logs:
        history, losses, logs = for_each(partial(self.play, learner), batches)
        returns = rewards.returns(rewards.delayed(losses, self.validation_loss()), self.discount)
        # Standardised, since one batch moves the loss by far less than the critic's own noise.
        returns = rewards.standardised(returns, tf.ones_like(returns))
        record = (*history, batches.source.weight, returns)
        return logs | {"agent_loss": for_each(partial(self.reinforce, agent_learner), record)}

    def play(self, learner: Learner, batch: Batch) -> tuple:
        states, validation_loss = self.row_states(batch.source), self.validation_loss()
        probability = tf.sigmoid(self.actor(states)[:, 0])
        kept = keras.random.uniform(probability.shape, seed=self.seeds) < probability
        with tf.GradientTape() as tape:
            loss = self.loss(Rows.join([batch.source.where(kept), batch.target]))
        learner.minimize(tape, loss)
        logs = {"keep_probability": probability, "source_rows": tf.math.count_nonzero(kept)}
        return (states, kept), validation_loss, logs | {"loss": loss}

    def reinforce(self, learner: Learner, record: tuple) -> tf.Tensor:
        states, kept, weight, earned = record
        with tf.GradientTape() as tape:
            advantage = earned - rewards.mean_where(self.critic(states)[:, 0], weight)
            of_action = tf.math.log_sigmoid(tf.where(kept, 1.0, -1.0) * self.actor(states)[:, 0])
            loss = advantage**2 + rewards.policy_loss(of_action, advantage, weight)
        learner.minimize(tape, loss)
        return loss

    def row_states(self, rows: Rows) -> tf.Tensor:
        """The shared features; the loss under the row's own head and under the target's; and the
        prediction under each."""
        features, observed = self.model.features(rows.ids), self.objective.observed(rows)
        outputs = [self.model.heads(features, domain=domain) for domain in (rows.domain, TARGET)]
        losses = [self.objective.row_losses(observed, one)[:, None] for one in outputs]
        return tf.concat([features, *losses, *map(self.objective.expected, outputs)], 1)
