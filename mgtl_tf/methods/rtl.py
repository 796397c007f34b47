"""An RTL-style selector: an actor and a critic, rewarded by validation alone.

It follows the MGTL paper's account of Qu et al. (2019), not that paper itself.
"""

from functools import partial

import gin
import keras
import tensorflow as tf

from mgtl_tf.bounds import Count, Share
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Method, Phase, Setup, for_each
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.models.layers import Mlp
from mgtl_tf.models.optimizer import Adam


@gin.configurable
class Rtl(Method):
    """A row's state includes its loss, so this method cannot score rows without their labels."""

    name = "rtl"

    def __init__(self, setup: Setup, discount: Share = 0.75, reward_rows: Count = 128) -> None:
        super().__init__(setup)
        self.discount, self.seeds = discount, keras.random.SeedGenerator()
        self.draws = self.seeds.state.value
        widths = [self.model.encoder.width + 4, 32]
        self.actor, self.critic = Mlp(widths, logit=True), Mlp(widths, logit=True)
        self.validation_loss = rewards.validation_loss(
            self.model, self.data.validation, reward_rows
        )

    def train(self, fit: Fit) -> None:
        optimizers = self.adam(self.model), self.adam(self.actor, self.critic)
        episode, schedule = partial(self.episode, *optimizers), self.recipe.schedule(self.data)
        fit(Phase(self.name, episode, schedule, optimizers, validates=True))

    def episode(self, model: Adam, agent: Adam, batches: Batch) -> Logs:
        (states, kept), logs = for_each(partial(self.play, model), batches)
        gains = rewards.delayed(logs.pop("validation_loss"), self.validation_loss())
        # Standardised, since one batch moves the loss by far less than the critic's own noise.
        returns = rewards.standardised(rewards.returns(gains, self.discount))

        def learn(record: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> tf.Tensor:
            state, action, earned = record
            with tf.GradientTape() as tape:
                advantage = earned - tf.reduce_mean(self.critic(state))
                log_probability = tf.math.log_sigmoid(
                    tf.where(action, 1.0, -1.0) * self.actor(state)
                )
                loss = advantage**2 - tf.stop_gradient(advantage) * tf.reduce_mean(log_probability)
            agent.minimize(tape, loss)
            return loss

        return logs | {"agent_loss": for_each(learn, (states, kept, returns))}

    def play(self, optimizer: Adam, batch: Batch) -> tuple[tuple[tf.Tensor, tf.Tensor], Logs]:
        state, validation_loss = self.state(batch.source), self.validation_loss()
        probability = tf.sigmoid(self.actor(state))
        kept = keras.random.uniform(probability.shape, seed=self.seeds) < probability
        chosen = batch.source.take(tf.where(kept)[:, 0])
        with tf.GradientTape() as tape:
            loss = self.model.loss(Rows.join([chosen, batch.target]))
        optimizer.minimize(tape, loss)
        logs = {"loss": loss, "keep_probability": probability, "source_rows": tf.size(chosen.label)}
        return (state, kept), logs | {"validation_loss": validation_loss}

    def state(self, rows: Rows) -> tf.Tensor:
        """The shared features, then the loss and the probability under each of the two heads."""
        features = self.model.features(rows.ids)
        logits = tf.stack([self.model.heads(features, domain=d) for d in (rows.domain, 0)], 1)
        losses = tf.nn.softplus(logits) - rows.label[:, None] * logits
        return tf.concat([features, losses, tf.sigmoid(logits)], 1)
