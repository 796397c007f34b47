"""How long, in what batches and with what optimizer to train. Every method shares the recipe, so
comparisons are fair."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
from keras.optimizers.schedules import LearningRateSchedule

from mgtl_tf.bounds import Count, Positive, Rate, Strength
from mgtl_tf.data.store.dataset import Data
from mgtl_tf.errors import UserError
from mgtl_tf.models.optimizer import LazyAdam

USUAL_EPOCHS, LEAST_USUAL_STEPS = 20, 300


@dataclass(frozen=True)
class Schedule:
    source_batch: int
    target_batch: int
    episode_length: int  # steps in one compiled call
    episodes: int  # at most
    validate_every: int = 1  # episodes
    patience: int = 0  # validations without a new best
    averaging: float = 0.0
    epoch: float = 1.0  # steps in one pass over the source, or over the target if it reads none
    fewest_steps: int = 0  # before which patience does not run out
    # An ensemble waits for a third of its validations so far: at least this, at most `patience`.
    first_patience: int = sys.maxsize

    @property
    def steps(self) -> int:
        return self.episodes * self.episode_length


@dataclass(frozen=True)
class Recipe:
    """How every phase of every method trains.

    Args:
        learning_rate: a number, or a Keras schedule such as `@CosineDecay()`, which starts anew
            with each phase.
        source_batch: source rows in a step. None is 512, or from 32 to 2,048 by the source's size.
        batch_ratio: source rows per target row in a step. None is from 2 to 16, by their sizes.
        episode_length: steps in one compiled call. None is a third of an epoch, from 5 to 50.
        patience: how many validations without a new best end a phase.
        averaging: the decay, per validation, of the averaged weights that are validated and kept.
        calibrate: whether to fit the outputs' slope and shift to the validation rows.
        max_epochs: the most passes that a phase makes over the source, or over the target if it
            reads no source.
        max_steps: the most steps of a phase. If both are None, it has 20 epochs or 300 steps,
            whichever is more.
        optimizer: a Keras optimizer's class, such as `@AdamW`, without brackets.
        weight_decay: the optimizer's. 0 leaves that to the optimizer's own setting.
    """

    learning_rate: Positive | LearningRateSchedule
    source_batch: Count | None
    batch_ratio: Positive | None
    episode_length: Count | None
    patience: Count
    averaging: Rate
    calibrate: bool
    max_epochs: Positive | None = None
    max_steps: Count | None = None
    optimizer: Callable[..., Any] = LazyAdam
    weight_decay: Strength = 0.0

    def make_optimizer(self, rate_factor: float = 1.0) -> keras.Optimizer:
        decay = {"weight_decay": self.weight_decay} if self.weight_decay else {}
        try:
            return self.optimizer(learning_rate=_Scaled(self.learning_rate, rate_factor), **decay)
        except (TypeError, ValueError) as error:
            raise UserError(f"Cannot make Recipe.optimizer: {error}") from None

    def schedule(self, data: Data, source: bool = True, target: bool = True) -> Schedule:
        """For a phase that reads the source, the target or both."""
        sizes = len(data.source), len(data.target)
        source_batch = self.source_batch or _source_batch(sizes[0])
        # At a fixed 2:1 a small target is memorised before the source has been read once.
        ratio = self.batch_ratio or min(max(sizes[0] / sizes[1] / 4, 2), 16)
        target_batch = max(round(source_batch / ratio), 1)
        if not source and not self.batch_ratio:
            target_batch = _clip(sizes[1] / 32, 32, 1024)
        epoch = sizes[0] / source_batch if source else sizes[1] / target_batch
        limits = [one for one in (self.max_steps, (self.max_epochs or 0) * epoch) if one]
        steps = min(limits, default=max(USUAL_EPOCHS * epoch, LEAST_USUAL_STEPS))
        length = self.episode_length or _clip(epoch / 3, 5, 50)
        episodes = math.ceil(steps / length)
        if self.max_epochs and not self.episode_length:
            length = math.ceil(steps / episodes)  # so that the last episode does not overshoot
        return Schedule(
            source_batch=source_batch * source,
            target_batch=target_batch * target,
            episode_length=min(length, math.ceil(steps)),
            episodes=episodes,
            validate_every=max(round(min(epoch, steps) / 10 / length), 1),
            patience=self.patience,
            averaging=self.averaging,
            epoch=epoch,
        )

    def for_selection(self, schedule: Schedule, keep_rate: float) -> Schedule:
        """With larger batches, so that what is kept of them has the usual size."""
        growth = 1 / max(keep_rate, 0.25)
        return replace(
            schedule,
            source_batch=round(schedule.source_batch * growth),
            target_batch=round(schedule.target_batch * growth),
            episode_length=math.ceil(schedule.episode_length / growth),
            episodes=schedule.episodes
            if self.max_epochs
            else math.ceil(schedule.episodes * growth),
        )


@dataclass
class _Scaled(LearningRateSchedule):
    rate: float | LearningRateSchedule
    factor: float

    def __call__(self, step: Any) -> Any:
        return self.factor * (self.rate(step) if callable(self.rate) else self.rate)


def _source_batch(rows: int) -> int:
    """512, but smaller for a source of under 16,000 rows and larger from half a million."""
    return _clip(rows / 1000, _clip(rows / 32, 32, 512), 2048)


def _clip(value: float, low: int, high: int) -> int:
    return min(max(round(value), low), high)
