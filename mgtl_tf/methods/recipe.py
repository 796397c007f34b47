"""How long and in what batches to train. Every method shares it, so comparisons are fair."""

import math
from dataclasses import dataclass

import gin

from mgtl_tf.bounds import Count, Positive, Rate
from mgtl_tf.data.store.dataset import Data


@dataclass(frozen=True)
class Schedule:
    source_batch: int
    target_batch: int
    episode_length: int  # steps in one compiled call
    episodes: int  # at most
    validate_every: int = 1  # episodes
    patience: int = 0  # validations without a new best
    averaging: float = 0.0

    @property
    def steps(self) -> int:
        return self.episodes * self.episode_length


@gin.configurable
@dataclass(frozen=True)
class Recipe:
    """The gin files say what each setting does. None means "follow the data's size"."""

    learning_rate: Positive
    source_batch: Count | None
    batch_ratio: Positive | None
    episode_length: Count | None
    max_epochs: Positive
    patience: Count
    averaging: Rate
    calibrate: bool
    max_steps: Count | None = None

    def schedule(self, data: Data, source: bool = True, target: bool = True) -> Schedule:
        """For a phase that reads the source, the target or both. An epoch is a pass over the
        source if that is read."""
        sizes = len(data.source), len(data.target)
        source_batch = self.source_batch or _source_batch(sizes[0])
        # At a fixed 2:1 a small target is learnt by heart before the source has been read once.
        ratio = self.batch_ratio or min(max(sizes[0] / sizes[1] / 4, 2), 16)
        target_batch = max(round(source_batch / ratio), 1)
        if not source and not self.batch_ratio:
            target_batch = _clip(sizes[1] / 32, 32, 1024)
        epoch = sizes[0] / source_batch if source else sizes[1] / target_batch
        length = self.episode_length or _clip(epoch / 3, 5, 50)
        steps = self.max_steps or max(self.max_epochs * epoch, 300)
        return Schedule(
            source_batch=source_batch * source,
            target_batch=target_batch * target,
            episode_length=min(length, math.ceil(steps)),
            episodes=math.ceil(steps / length),
            validate_every=max(round(min(epoch, steps) / 10 / length), 1),
            patience=self.patience,
            averaging=self.averaging,
        )


def _source_batch(rows: int) -> int:
    """512, but smaller for a source of under 16,000 rows and larger from half a million."""
    return _clip(rows / 1000, _clip(rows / 32, 32, 512), 2048)


def _clip(value: float, low: int, high: int) -> int:
    return min(max(round(value), low), high)
