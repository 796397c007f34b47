"""Algorithm 1: a selector, a discriminator and the transfer model, trained together."""

from dataclasses import dataclass, replace
from functools import partial

import gin
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store import TARGET, Rows
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Batch, Fit, Logs, Method, Phase, Setup, for_each
from mgtl_tf.methods.mgtl import rewards
from mgtl_tf.methods.mgtl.policy import Graded, Policy
from mgtl_tf.methods.supervised import polish, supervised
from mgtl_tf.models.layers import Embedded
from mgtl_tf.models.optimizer import Adam


@gin.configurable
@dataclass(frozen=True)
class Game:
    """The gin files say what each setting does."""

    policy: Policy
    threshold: float  # τ
    immediate_weight: float  # λ
    discount: float  # γ
    delayed_metric: str
    reward_rows: int
    reserve_reward_rows: bool
    discriminator_steps: int
    discriminator_trains_embeddings: bool
    selector_rate_factor: float = 1.0

    def __post_init__(self) -> None:
        for name in ("threshold", "immediate_weight", "discount"):
            if not isinstance(value := getattr(self, name), int | float) or not 0 <= value <= 1:
                raise UserError(f"Game.{name} is {value!r}; it must be a number from 0 to 1.")
        if self.delayed_metric not in rewards.VALIDATION_LOSSES:
            raise UserError(f"Game.delayed_metric must be in {list(rewards.VALIDATION_LOSSES)}.")


@gin.register
class Mgtl(Method):
    name = "mgtl"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.game = Game()  # type: ignore[call-arg]
        self.policy, self.threshold = self.game.policy, self.game.threshold
        self.selector, self.discriminator = self.networks.selector(), self.networks.discriminator()
        self.reward_rows, self.validation = reward_split(
            self.validation, self.game.reward_rows, self.game.reserve_reward_rows
        )

    def source_score(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self.selector(ids))

    def train(self, fit: Fit) -> None:
        if self.game.discriminator_steps:
            fit(self.discriminator_phase())
        fit(supervised(self, "mgtl/pretrain_model", source=False))
        if self.policy.warm_up_steps:
            phase = self.game_phase("mgtl/warm_up", train_model=False)
            fit(replace(phase, schedule=phase.schedule.lasting(self.policy.warm_up_steps)))
        fit(self.game_phase("mgtl/game"))
        polish(self, fit)

    def discriminator_phase(self) -> Phase:
        players = self._players(train_model=False)

        def step(batch: Batch) -> Logs:
            return self.update(players, Rows.join(batch), train_model=False)[0]

        schedule = self.recipe.schedule(self.data).lasting(self.game.discriminator_steps)
        return Phase("mgtl/pretrain_discriminator", partial(for_each, step), schedule, [players])

    def game_phase(self, name: str, train_model: bool = True) -> Phase:
        players = self._players(train_model)
        selector = self.adam(self.selector, rate_factor=self.game.selector_rate_factor)
        return Phase(
            name,
            partial(self.episode, players, selector, train_model),
            self.recipe.schedule(self.data),
            [players, selector],
            self.validation if train_model else None,
        )

    def episode(self, players: Adam, selector: Adam, train_model: bool, batches: Batch) -> Logs:
        """Plays each batch, then pays the selector for each."""
        before = self.validation_loss() if train_model else 0.0
        history, logs = for_each(partial(self.play, players, train_model), batches)
        delayed = rewards.delayed(before, logs.pop("validation_loss"))
        later = rewards.returns(delayed, self.game.discount)

        def reinforce(record: tuple[Graded, tf.Tensor]) -> tf.Tensor:
            with tf.GradientTape() as tape:
                loss = self.policy.loss(self.selector, *record, self.game.immediate_weight)
            selector.minimize(tape, loss)
            return loss

        losses = for_each(reinforce, (history, later))
        return logs | {"delayed_reward": delayed, "selector_loss": losses}

    def play(self, players: Adam, train_model: bool, batch: Batch) -> tuple[Graded, Logs]:
        source = batch.source
        probability = self.source_score(source.ids)
        kept = self.keep(probability)
        places = tf.where(kept)
        rows = Rows.join([source.take(places[:, 0]), batch.target])
        if self.policy.grades_dropped_rows:
            embedded = self.model.embed(source.ids)
            immediate = rewards.immediate(self.discriminator(embedded))
            agreement = rewards.agreement(source.label, self.model.logits(embedded))
            logs, _ = self.update(players, rows, train_model)
            logs["agreement_reward"] = rewards.mean_where(agreement, kept)
        else:
            logs, domain_logits = self.update(players, rows, train_model)
            earned = rewards.immediate(domain_logits[: tf.shape(places)[0]])
            immediate = tf.scatter_nd(places, earned, source.label.shape)
            agreement = tf.zeros_like(immediate)
        logs["immediate_reward"] = rewards.mean_where(immediate, kept)
        logs["keep_probability"] = probability
        logs["validation_loss"] = self.validation_loss() if train_model else tf.constant(0.0)
        return Graded(source.ids, kept, immediate, agreement), logs

    def keep(self, probability: tf.Tensor) -> tf.Tensor:
        """Eq. 8."""
        return probability > self.threshold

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

    def validation_loss(self) -> tf.Tensor:
        rows = self.reward_rows
        logits = self.model.predict(tf.constant(rows.ids))
        return rewards.VALIDATION_LOSSES[self.game.delayed_metric](rows, logits)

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


def reward_split(validation: Rows, count: int, reserve: bool) -> tuple[Rows, Rows]:
    """The rows that grade each batch, and those that decide when to stop.

    With `reserve` the two are disjoint, and the first is at most a quarter of each class.
    """
    order = np.random.default_rng(0).permutation(len(validation.ids))
    if not reserve:
        return validation.take(order[:count]), validation
    by_class = order[np.argsort(validation.label[order], kind="stable")]
    taken = by_class[:: max(4, -(-len(order) // count))][1:]
    rest = validation.take(np.setdiff1d(order, taken))
    if len(taken) == 0 or np.ptp(rest.label[rest.weight > 0]) == 0:
        return validation, validation  # too few to share out
    return validation.take(taken), rest
