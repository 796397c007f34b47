"""Trains one method on prepared data, and grades it."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Outcome, Setup
from mgtl_tf.runs import migrations
from mgtl_tf.runs.grading import Blend
from mgtl_tf.runtime import seeded
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.loop import Trainer
from mgtl_tf.training.summaries import Summaries


def build(make: Callable[[Setup], Method], setup: Setup, seed: int) -> Method:
    if (backend := keras.backend.backend()) != "tensorflow":
        raise UserError(f"Keras runs on {backend} here. Set KERAS_BACKEND=tensorflow to train.")
    with seeded(seed):
        return make(setup)


def train_method(
    method: Method,
    seed: int,
    summaries: Summaries | None = None,
    checkpoint: Path | None = None,
    distribution: Distribution | None = None,
    graded: Sequence[Outcome] = (),
) -> Fitted:
    """`method` has to be built in the scope of `distribution`."""
    summaries = summaries or Summaries(None, quiet=True)
    trainer = Trainer(method, seed, summaries, checkpoint, distribution, graded)
    trainer.train(partial(migrations.load_checkpoint, method=method))
    return Fitted(trainer)


class Fitted(Blend):
    """One trained method."""

    def __init__(self, trainer: Trainer) -> None:
        super().__init__([trainer])
        self.method, self.trainer = trainer.method, trainer

    @cached_property
    def example_scores(self) -> np.ndarray | None:
        """The score of each of the data's example source rows, if the method gives scores."""
        method = self.method
        return method.source_scores(method.data.example_rows) if method.scores_source else None

    @property
    def keep_rate(self) -> float:
        if self.example_scores is not None:
            return float(self.method.keep(self.example_scores).mean())
        if self.method.cross_encoder:  # whose phase on the source does not validate
            return float(any(one.source_rows for one in self.trainer.outcomes))
        return max((one.best.keep_rate for one in self.trainer.outcomes if one.curve), default=0.0)

    def effort(self) -> dict[str, Any]:
        """How much of the source was used, and how fast."""
        data, outcomes = self.method.data, self.trainer.outcomes
        figures: dict[str, Any] = {"keep_rate": self.keep_rate}
        if self.example_scores is not None:
            kept, domain = self.method.keep(self.example_scores), data.example_rows.domain
            figures["keep_rate_by_source"] = [
                float(kept[domain == index].sum() / max(np.sum(domain == index), 1))
                for index in range(1, data.domains)
            ]
        if (tuning := self.method.networks.tuning) and any(one.source_rows for one in outcomes):
            figures["budget"] = min(tuning.budget, round(self.keep_rate * len(data.source)))
        seconds = sum(outcome.seconds for outcome in outcomes)
        return figures | {
            "source_rows_trained": round(sum(outcome.source_rows for outcome in outcomes)),
            "training_seconds": seconds,
            "rows_per_second": sum(outcome.rows for outcome in outcomes) / seconds,
        }
