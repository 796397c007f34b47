"""Algorithm 1: a selector, a discriminator and the transfer model, trained together."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import gin
import tensorflow as tf

from mgtl_tf.bounds import Count, Positive, Share, Whole
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Phase, Setup, for_each
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.methods.mgtl.blind_spot import BlindSpot
from mgtl_tf.methods.mgtl.policy import Graded, PerSource, Policy
from mgtl_tf.methods.supervised import Restartable, supervised
from mgtl_tf.models.layers import Embedded
from mgtl_tf.models.optimizer import Adam


@gin.configurable
@dataclass(frozen=True)
class Game:
    """The gin files say what each setting does."""

    policy: Policy
    threshold: Share  # τ
    immediate_weight: Share  # λ
    discount: Share  # γ
    delayed_metric: Literal["logloss", "accuracy", "auc"]
    reward_rows: Count
    discriminator_steps: Whole
    discriminator_trains_embeddings: bool
    selector_rate_factor: Positive = 1.0
    warm_up_steps: Whole = 0
    blind_spot: bool = False
    retrain: bool = False
    epochs: Positive = 1.0
    max_steps: Count = 300


@gin.register
class Mgtl(Restartable):
    name = "mgtl"

    def __init__(self, setup: Setup) -> None:
        self.game = Game()  # type: ignore[call-arg]
        super().__init__(setup, restarts=self.game.retrain)
        self.policy, self.threshold = self.game.policy, self.game.threshold
        self.selector = PerSource(self.networks.selector(), self.data.domains - 1)
        self.discriminator = self.networks.discriminator()
        self.blind_spot = BlindSpot(self.data.encoder.layout)
        self.validation_loss = rewards.validation_loss(
            self.model, self.data.validation, self.game.reward_rows, self.game.delayed_metric
        )

    def source_score(self, ids: tf.Tensor, domain: tf.Tensor | int = 1) -> tf.Tensor:
        return tf.sigmoid(self.selector(ids, domain=domain))

    def train(self, fit: Fit) -> None:
        game = self.game
        if game.discriminator_steps:
            fit(self.discriminator_phase().lasting(game.discriminator_steps))
        fit(supervised(self, "mgtl/pretrain_model", source=False))
        if game.warm_up_steps:
            fit(self.game_phase("mgtl/warm_up", train_model=False).lasting(game.warm_up_steps))
        phase = self.game_phase("mgtl/game")
        if not game.retrain:
            fit(phase)
            return
        # The game is kept short: once the model has rows by heart it vouches for all it kept.
        steps = math.ceil(game.epochs * len(self.data.source) / phase.schedule.source_batch)
        played = fit(replace(phase.lasting(min(steps, game.max_steps)), stops_early=False))
        self.restart()
        fit(self.on_selected("mgtl/retrain", round(played.curve[-1].keep_rate, 1)))

    def discriminator_phase(self) -> Phase:
        players = self._players(train_model=False)

        def step(batch: Batch) -> Logs:
            return self.update(players, Rows.join(batch), train_model=False)[0]

        schedule = self.recipe.schedule(self.data)
        return Phase("mgtl/pretrain_discriminator", partial(for_each, step), schedule, [players])

    def game_phase(self, name: str, train_model: bool = True) -> Phase:
        players = self._players(train_model)
        selector = self.adam(self.selector, rate_factor=self.game.selector_rate_factor)
        episode = partial(self.episode, players, selector, train_model)
        schedule = self.recipe.schedule(self.data)
        return Phase(name, episode, schedule, [players, selector], validates=train_model)

    def episode(self, players: Adam, selector: Adam, train_model: bool, batches: Batch) -> Logs:
        """Plays each batch, then pays the selector for each."""
        if train_model and self.game.blind_spot:
            self.blind_spot.move(self.source_score, batches.source.ids[0])
        # The selector stands still while the others play, so it can score the batches side by side.
        scores = for_each(lambda rows: self.source_score(rows.ids, rows.domain), batches.source, 2)
        history, logs = for_each(partial(self.play, players, train_model), (batches, scores))
        last = self.validation_loss() if train_model else 0.0
        delayed = rewards.delayed(logs.pop("validation_loss"), last)
        later = rewards.returns(delayed, self.game.discount)

        def reinforce(record: tuple[Graded, tf.Tensor]) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = self.policy.loss(self.selector, *record, self.game.immediate_weight)
            selector.minimize(tape, loss)
            return loss

        losses = for_each(reinforce, (history, later))
        return logs | {"delayed_reward": delayed, "selector_loss": losses}

    def play(
        self, players: Adam, train_model: bool, turn: tuple[Batch, tf.Tensor]
    ) -> tuple[Graded, Logs]:
        (source, target), probability = turn
        # Taken before the update, it is worked out alongside the gradients.
        validation_loss = self.validation_loss() if train_model else tf.constant(0.0)
        kept = self.keep(probability)
        places = tf.where(kept)
        rows = Rows.join([source.take(places[:, 0]), target])
        immediate = predicted = tf.zeros_like(probability)
        if self.policy.grades_dropped_rows:
            blind = train_model and self.game.blind_spot
            immediate, predicted = self.grade(source.ids, kept, blind)
        logs, domain_logits = self.update(players, rows, train_model)
        earned = rewards.immediate(domain_logits[: tf.shape(places)[0]])
        immediate = tf.tensor_scatter_nd_update(immediate, places, earned)
        if self.policy.grades_dropped_rows:
            agreement = rewards.agreement(source.label, predicted)
            logs["agreement_reward"] = rewards.mean_where(agreement, kept)
        logs["immediate_reward"] = rewards.mean_where(immediate, kept)
        logs |= {"keep_probability": probability, "validation_loss": validation_loss}
        return Graded(source, kept, immediate, predicted), logs

    def keep(self, probability: tf.Tensor) -> tf.Tensor:
        """Eq. 8."""
        return probability > self.threshold

    def grade(self, ids: tf.Tensor, kept: tf.Tensor, blind: bool) -> tuple[tf.Tensor, tf.Tensor]:
        """The immediate reward of the dropped rows, which `update` will not see, and the target's
        logit for every row."""
        dropped = tf.where(~kept)
        earned = rewards.immediate(self.discriminator(self.model.embed(tf.gather_nd(ids, dropped))))
        predicted = self.model.predict(self.blind_spot(ids) if blind else ids)
        return tf.scatter_nd(dropped, earned, kept.shape), predicted

    def update(self, players: Adam, rows: Rows, train_model: bool) -> tuple[Logs, tf.Tensor]:
        """Eqs. 5 and 13 on the kept and the target rows, from one embedding lookup."""
        is_target = tf.cast(rows.domain == TARGET, tf.float32)
        with tf.GradientTape() as tape:
            embedded = self.model.embed(rows.ids, training=True)
            domain_logits = self.discriminator(self._for_discriminator(embedded))
            logs = {"discriminator_loss": rewards.discriminator_loss(domain_logits, rows.domain)}
            if train_model:
                logs["loss"] = self.model.loss(rows, embedded)
            total = tf.add_n(list(logs.values()))
        players.minimize(tape, total)
        logs["discriminator_auc"] = rewards.auc(is_target, domain_logits)
        if train_model:
            logs["source_rows"] = tf.reduce_sum(1 - is_target)
        return logs, domain_logits

    def _for_discriminator(self, embedded: Embedded) -> Embedded:
        if self.game.discriminator_trains_embeddings:
            return embedded
        return tf.nest.map_structure(tf.stop_gradient, embedded)

    def _players(self, train_model: bool) -> Adam:
        if train_model:
            return self.adam(self.discriminator, self.model)
        if self.game.discriminator_trains_embeddings:
            return self.adam(self.discriminator, self.model.embeddings)
        return self.adam(self.discriminator)
