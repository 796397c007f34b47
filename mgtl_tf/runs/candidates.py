"""Trains the method asked for and what it is held against, and decides what to deliver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Outcome, Setup
from mgtl_tf.methods.baselines.shared import Shared
from mgtl_tf.methods.baselines.target_only import TargetOnly
from mgtl_tf.runs.config import Config
from mgtl_tf.runs.fitting import Fitted, build, train_method
from mgtl_tf.runs.grading import Blend
from mgtl_tf.runs.warm_start import EarlierRun
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.summaries import Summaries

CLEARLY = 1.645  # standard errors: one-sided 95%
NEARLY_ALL = 0.995  # of the source; keeping more is as good as keeping all


@dataclass
class Candidates:
    """Every worker makes the same calls. Only the chief has `checkpoints`."""

    config: Config
    data: Data
    distribution: Distribution
    earlier: EarlierRun | None
    checkpoints: Path | None

    def __post_init__(self) -> None:
        settings = self.config.settings
        self._setup = Setup(settings.task.networks(self.data), self.data, self.config.recipe)
        self.asked = self._build(settings.method)
        if self.asked.ensemble is None:  # like is compared with like
            self._setup = self._setup._replace(networks=replace(self._setup.networks, members={}))

    def train(self, summaries: Summaries) -> list[Fitted]:
        """The method asked for, all rows if that dropped some, and the target alone."""
        fitted, asked = [self._train(self.asked, summaries)], self.asked
        if self.data.target.weight and asked.name != TargetOnly.name:
            drops = asked.scores_source and not asked.bound and fitted[0].keep_rate < NEARLY_ALL
            drops &= not asked.cross_encoder  # which cannot afford all rows
            kinds = [Shared] * self.distribution.workers.from_chief(drops) + [TargetOnly]
            fitted += [self._train(self._build(kind), summaries) for kind in kinds]
        return fitted

    def refit(self, graded: Blend, summaries: Summaries) -> Blend:
        """Trains what `graded` is made of again, on this data."""
        used = self.distribution.workers.from_chief(graded.shares_by_method)
        trainers = []
        for name, outcomes in ((t.method.name, t.outcomes) for t in graded.trainers):
            if name in used:
                kind = Shared if name == Shared.name else TargetOnly
                method = self.asked if name == self.asked.name else self._build(kind)
                trainers.append(self._train(method, summaries, outcomes).trainer)
                if diverged := trainers[-1].diverged:
                    raise UserError(f"{diverged} Lower Recipe.learning_rate.")
        return Blend(trainers).like(graded, used)

    def _build(self, make: Callable[[Setup], Method]) -> Method:
        # The model of the target alone may owe nothing to an earlier run's source.
        if self.earlier and make is not TargetOnly:
            make = self.earlier.warm(make)
        with self.distribution.scope():
            return build(make, self._setup, self.config.settings.seed)

    def _train(
        self, method: Method, summaries: Summaries, graded: Sequence[Outcome] = ()
    ) -> Fitted:
        name = f"{method.name}{'.refit' * bool(graded)}.npz"
        checkpoint, seed = self.checkpoints and self.checkpoints / name, self.config.settings.seed
        return train_method(method, seed, summaries, checkpoint, self.distribution, graded)


def deliver(fitted: Sequence[Fitted], fall_back: bool) -> Blend:
    """Ensembles pool their members, and encoders blend. Then a candidate that is clearly better
    takes over."""
    asked, others = fitted[0], fitted[1:] if fall_back else ()
    best: Blend = asked
    encoders = [encoder for one in (asked, *others) if (encoder := one.method.cross_encoder)]
    if asked.trainer.ensemble and others:
        best = Blend([one.trainer for one in fitted if one.trainer.ensemble])
    elif len(encoders) == 2 and encoders[0].has_base_of(encoders[1]):
        best = Blend([one.trainer for one in fitted])
    for other in others:
        # Source rows may well harm an encoder, so the target alone wins by any margin.
        errors = 0.0 if asked.method.cross_encoder else CLEARLY
        if asked.trainer.workers.from_chief(best.is_worse_than(other, errors)):
            best = other
    return best
