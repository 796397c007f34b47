"""The default game: Algorithm 1 with the changes that docs/method.md gives reasons for.

Every source row is paid for, whether kept or not, and also by whether the labels of its segment
follow the target's rule. The selector warms up first, and a fresh model or ensemble
trains on the kept rows last.
"""

import math
from dataclasses import replace
from functools import partial

import tensorflow as tf

from mgtl_tf.audit.findings import Findings
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Phase, Setup, for_each
from mgtl_tf.methods.final import train_delivered
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.methods.mgtl.game import MinimaxGame, discriminator_logs, step_logs
from mgtl_tf.methods.mgtl.policy import Judged
from mgtl_tf.methods.mgtl.settings import GameSettings
from mgtl_tf.methods.supervised import Restart
from mgtl_tf.threads import in_batches


class DefaultGame(MinimaxGame):
    findings: Findings

    def __init__(self, setup: Setup, settings: GameSettings) -> None:
        super().__init__(setup, settings)
        self.findings = self.track("findings", Findings.for_data(self.data))
        retrains_model = settings.retrain and not (self.ensemble or self.cross_encoder)
        self.restart = Restart(self) if retrains_model else None

    def train(self, fit: Fit) -> None:
        self.pretrain(fit)
        self.findings.audit(self.data, lambda ids: in_batches(self.model.features, ids, 1024, 0))
        if self.settings.warm_up_steps:
            fit(self.warm_up_phase().limited_to(self.settings.warm_up_steps))
        if not self.settings.retrain:
            fit(self.game_phase())
            return
        epoch = self.recipe.schedule(self.data).epoch
        steps = min(math.ceil(self.settings.epochs * epoch), self.settings.max_steps)
        played = fit(replace(self.game_phase().limited_to(steps), stops_early=False))
        if self.restart:
            self.restart()
        name = self.name if self.cross_encoder else "mgtl/retrain"
        train_delivered(self, fit, name, keep_rate=round(played.curve[-1].keep_rate, 1))

    def agreement(self, rows: Rows) -> tf.Tensor:
        return rewards.agreement(self.findings.log_odds(self.data, rows))

    def keep_logits(self, rows: Rows, training: bool = False) -> tf.Tensor:
        """The selector sees a row's segment, and through that the source's own columns."""
        return super().keep_logits(rows, training) + self.findings(self.agreement(rows))

    def episode(self, learner: Learner, selector_learner: Learner, batches: Batch) -> Logs:
        probabilities = self.keep_probabilities(batches.source)
        history, losses, logs = for_each(partial(self.play, learner), (batches, probabilities))
        delayed = rewards.delayed(losses, self.validation_loss())  # Eq. 9
        returns = rewards.returns(delayed, self.settings.discount)  # Eq. 10
        paid = for_each(partial(self.reinforce, selector_learner), (history, returns))
        return logs | {"delayed_reward": delayed, "selector_loss": paid}

    def play(self, learner: Learner, turn: tuple[Batch, tf.Tensor]) -> tuple:
        """One batch: judge every source row, then train on the kept ones and the target's."""
        (source, target), probability = turn
        validation_loss = self.validation_loss()  # L′ of Eq. 9, before this batch's update
        kept = self.keep(probability)  # Eq. 8
        judged = self.judge(source, kept)
        rows = Rows.join([source.where(kept), target])
        with tf.GradientTape() as tape:
            embedded = self.model.embeddings(rows.ids, training=True)
            logits = self.domain_logits(embedded)
            domain_loss = rewards.discriminator_loss(logits, rows.domain)  # Eq. 5
            loss = self.loss(rows, self.forward(rows, embedded=embedded))  # Eq. 13
            total = domain_loss + loss
        learner.minimize(tape, total)
        judged, logs = self.with_kept_rows(judged, logits, probability)
        logs |= discriminator_logs(rows, logits, domain_loss) | {"loss": loss}
        return judged, validation_loss, logs

    def judge(self, source: Rows, kept: tf.Tensor) -> Judged:
        """The audit's view of every row, and the discriminator's of the dropped ones."""
        dropped = self.domain_logits(self.model.embeddings(source.where(~kept).ids))
        immediate = rewards.at(~kept, rewards.immediate(dropped))  # Eq. 7
        return Judged(source, kept, immediate, self.agreement(source))

    def with_kept_rows(self, judged: Judged, logits: tf.Tensor, probability: tf.Tensor) -> tuple:
        """Adds the kept rows' immediate reward, from the `logits` of their training pass."""
        immediate = judged.immediate + rewards.at(judged.kept, rewards.immediate(logits))  # Eq. 7
        logs = {"agreement_reward": rewards.mean_where(judged.agreement, judged.kept)}
        logs |= step_logs(judged.kept, probability, immediate)
        return judged._replace(immediate=immediate), logs

    def reinforce(self, learner: Learner, record: tuple[Judged, tf.Tensor]) -> tf.Tensor:
        """Pays the selector for one batch, given that batch's return."""
        judged, future = record
        with tf.GradientTape() as tape:
            log_probability = self.log_probability(judged.source)
            reward, weight = self.settings.policy.pay(  # Eq. 12
                judged, tf.exp(log_probability), future, self.settings.immediate_weight
            )
            loss = rewards.policy_loss(log_probability, reward, weight)  # Eq. 11
        learner.minimize(tape, loss)
        return loss

    def warm_up_phase(self) -> Phase:
        """The game with the model held still, so that there is no delayed reward."""
        learner, selector_learner = learners = self.discriminator_learner(), self.selector_learner()

        def play(turn: tuple[Batch, tf.Tensor]) -> tuple[Judged, Logs]:
            (source, target), probability = turn
            judged = self.judge(source, self.keep(probability))
            logits, logs = self.discriminate(
                learner, Rows.join([source.where(judged.kept), target])
            )
            judged, more = self.with_kept_rows(judged, logits, probability)
            return judged, logs | more | {"source_rows": tf.constant(0)}

        def episode(batches: Batch) -> Logs:
            history, logs = for_each(play, (batches, self.keep_probabilities(batches.source)))
            no_returns = tf.zeros(batches.source.ids.shape[0])
            paid = for_each(partial(self.reinforce, selector_learner), (history, no_returns))
            return logs | {"selector_loss": paid}

        return Phase("mgtl/warm_up", episode, self.recipe.schedule(self.data), learners)
