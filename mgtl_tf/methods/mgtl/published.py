"""Algorithm 1 of the paper. Equation numbers are the paper's, and `rewards.py` has each one."""

from functools import partial

import tensorflow as tf

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, for_each
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.methods.mgtl.game import MinimaxGame, discriminator_logs, step_logs


class PublishedGame(MinimaxGame):
    def train(self, fit: Fit) -> None:
        self.pretrain(fit)
        fit(self.game_phase())  # calls `episode` until validation stops improving

    def episode(self, learner: Learner, selector_learner: Learner, batches: Batch) -> Logs:
        probabilities = self.keep_probabilities(batches.source)
        history, losses, logs = for_each(partial(self.play, learner), (batches, probabilities))
        delayed = rewards.delayed(losses, self.validation_loss())  # Eq. 9
        returns = rewards.returns(delayed, self.settings.discount)  # Eq. 10
        paid = for_each(partial(self.reinforce, selector_learner), (*history, returns))
        return logs | {"delayed_reward": delayed, "selector_loss": paid}

    def play(self, learner: Learner, turn: tuple[Batch, tf.Tensor]) -> tuple:
        """One batch: select source rows, then train the discriminator and the model on them."""
        (source, target), probability = turn
        validation_loss = self.validation_loss()  # L′ of Eq. 9, before this batch's update
        kept = self.keep(probability)  # Eq. 8
        rows = Rows.join([source.where(kept), target])
        with tf.GradientTape() as tape:
            embedded = self.model.embeddings(rows.ids, training=True)
            logits = self.domain_logits(embedded)
            immediate = rewards.at(kept, rewards.immediate(logits))  # Eq. 7
            domain_loss = rewards.discriminator_loss(logits, rows.domain)  # Eq. 5
            loss = self.loss(rows, self.forward(rows, embedded=embedded))  # Eq. 13
            total = domain_loss + loss  # Eq. 1: the two share their embeddings
        learner.minimize(tape, total)
        logs = discriminator_logs(rows, logits, domain_loss)
        logs |= step_logs(kept, probability, immediate)
        return (source, kept, immediate), validation_loss, logs | {"loss": loss}

    def reinforce(self, learner: Learner, record: tuple) -> tf.Tensor:
        """Pays the selector for the rows that it kept of one batch."""
        source, kept, immediate, future = record
        reward = rewards.combined(immediate[kept], future, self.settings.immediate_weight)  # Eq. 12
        rows = source.where(kept)
        with tf.GradientTape() as tape:
            loss = rewards.policy_loss(self.log_probability(rows), reward, rows.weight)  # Eq. 11
        learner.minimize(tape, loss)
        return loss
