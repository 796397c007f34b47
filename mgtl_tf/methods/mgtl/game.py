"""What the published and the default game share: three networks, and their pre-training."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial

import tensorflow as tf

from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Method, Phase, Setup, for_each
from mgtl_tf.methods.learner import Learner
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.methods.mgtl.settings import GameSettings
from mgtl_tf.methods.supervised import supervised
from mgtl_tf.models.base import Embedded


class MinimaxGame(Method):
    name = "mgtl"

    def __init__(self, setup: Setup, settings: GameSettings) -> None:
        self.only_chooses_rows = settings.retrain
        super().__init__(setup)
        self.settings, self.threshold = settings, settings.threshold
        self.selector = self.track("selector", self.networks.selector())
        self.discriminator = self.track("discriminator", self.networks.discriminator())
        self.validation_loss = rewards.validation_loss(
            self.model, self.data, settings.reward_rows, settings.delayed_metric
        )

    @abstractmethod
    def episode(self, learner: Learner, selector_learner: Learner, batches: Batch) -> Logs:
        """`learner` trains the discriminator and the model."""

    def game_phase(self) -> Phase:
        learners = self.learner(self.discriminator, self.model), self.selector_learner()
        episode, schedule = partial(self.episode, *learners), self.recipe.schedule(self.data)
        return self.validating_model(Phase("mgtl/game", episode, schedule, learners, True))

    def validating_model(self, phase: Phase) -> Phase:
        """The game's own, where the predictor is a cross-encoder that has yet to train."""
        return replace(phase, validated=self.model) if self.cross_encoder else phase

    def selector_learner(self) -> Learner:
        layers = [self.selector, *[self.findings] * (self.findings is not None)]
        return self.learner(*layers, rate_factor=self.settings.selector_rate_factor)

    def keep_logits(self, rows: Rows, training: bool = False) -> tf.Tensor:
        return tf.squeeze(self.selector(rows.ids, domain=rows.domain, training=training), 1)

    def source_score(self, rows: Rows) -> tf.Tensor:
        return tf.sigmoid(self.keep_logits(rows))

    def keep_probabilities(self, source: Rows) -> tf.Tensor:
        """For a whole episode's batches at once, since the selector learns only after them."""
        return for_each(self.source_score, source, at_once=2)

    def log_probability(self, rows: Rows) -> tf.Tensor:
        """log π(keep | row), for training the selector."""
        return tf.math.log_sigmoid(self.keep_logits(rows, training=True))

    def domain_logits(self, embedded: Embedded) -> tf.Tensor:
        """The discriminator's f: high for rows that look like the target's."""
        if not self.settings.discriminator_trains_embeddings:
            embedded = tf.nest.map_structure(tf.stop_gradient, embedded)
        return tf.squeeze(self.discriminator(embedded), 1)

    def pretrain(self, fit: Fit) -> None:
        """The discriminator on both domains, then the model on the target."""
        if steps := self.settings.discriminator_steps:
            learner, schedule = self.discriminator_learner(), self.recipe.schedule(self.data)
            episode = partial(
                for_each, lambda batch: self.discriminate(learner, Rows.join(batch))[1]
            )
            fit(
                Phase("mgtl/pretrain_discriminator", episode, schedule, [learner]).limited_to(steps)
            )
            del learner, episode  # frees the optimizer's memory
        fit(self.validating_model(supervised(self, "mgtl/pretrain_model", source=False)))

    def discriminator_learner(self) -> Learner:
        shared = [self.model.embeddings] * self.settings.discriminator_trains_embeddings
        return self.learner(self.discriminator, *shared)

    def discriminate(self, learner: Learner, rows: Rows) -> tuple[tf.Tensor, Logs]:
        """One step of the discriminator alone (Eq. 5). Returns its logits too."""
        with tf.GradientTape() as tape:
            logits = self.domain_logits(self.model.embeddings(rows.ids, training=True))
            loss = rewards.discriminator_loss(logits, rows.domain)
        learner.minimize(tape, loss)
        return logits, discriminator_logs(rows, logits, loss)


def discriminator_logs(rows: Rows, logits: tf.Tensor, loss: tf.Tensor) -> Logs:
    is_target = tf.cast(rows.domain == TARGET, tf.float32)
    return {"discriminator_loss": loss, "discriminator_auc": rewards.auc(is_target, logits)}


def step_logs(kept: tf.Tensor, probability: tf.Tensor, immediate: tf.Tensor) -> Logs:
    return {
        "keep_probability": probability,
        "source_rows": tf.math.count_nonzero(kept),
        "immediate_reward": rewards.mean_where(immediate, kept),
    }
