"""Trains one method on prepared data, and grades it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Setup
from mgtl_tf.models.outputs import Output
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.report.evidence import Evidence
from mgtl_tf.runs import migrations
from mgtl_tf.runtime import seeded
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.loop import Trainer
from mgtl_tf.training.summaries import Summaries

CLEARLY = 1.645  # standard errors: one-sided 95%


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
) -> Fitted:
    """`method` has to be built in the scope of `distribution`."""
    summaries = summaries or Summaries(None, quiet=True)
    trainer = Trainer(method, seed, summaries, checkpoint, distribution)
    trainer.train(partial(migrations.load_checkpoint, method=method))
    return Fitted(method, trainer)


@dataclass
class Fitted:
    method: Method
    trainer: Trainer

    @cached_property
    def calibration(self) -> Calibration:
        return self.trainer.calibration(self.uncalibrated(self.method.data.validation.ids))

    @cached_property
    def output_layer(self) -> Output:
        return self.method.objective.output_layer(self.calibration)

    def predictions(self, ids: tf.Tensor) -> dict[str, tf.Tensor]:
        """The columns that `predict` adds."""
        return self.output_layer(self.method.predictor(ids))

    def outputs(self, ids: np.ndarray) -> np.ndarray:
        """Calibrated: [rows, outputs]."""
        return self.calibration.apply(self.uncalibrated(ids))

    def uncalibrated(self, ids: np.ndarray) -> np.ndarray:
        return self.trainer.compiled(self.method.predictor)(ids)

    @cached_property
    def validation_outputs(self) -> np.ndarray:
        return self.outputs(self.method.data.validation.ids)

    @cached_property
    def test_outputs(self) -> np.ndarray:
        return self.outputs(self.method.data.test.ids)

    @cached_property
    def example_scores(self) -> np.ndarray | None:
        """The score of each of the data's example source rows, if the method gives scores."""
        method = self.method
        return method.source_scores(method.data.example_rows) if method.scores_source else None

    def grades(self) -> dict[str, dict[str, float]]:
        data = self.method.data
        return {
            "validation": data.objective.evaluate(data.validation, self.validation_outputs),
            "test": data.objective.evaluate(data.test, self.test_outputs),
        }

    def effort(self) -> dict[str, Any]:
        """How much of the source was used, and how fast."""
        data, outcomes = self.method.data, self.trainer.outcomes
        rates = [outcome.best.keep_rate for outcome in outcomes if outcome.curve]
        figures: dict[str, Any] = {"keep_rate": max(rates, default=0.0)}
        if self.example_scores is not None:
            kept, domain = self.method.keep(self.example_scores), data.example_rows.domain
            figures["keep_rate"] = float(kept.mean())
            figures["keep_rate_by_source"] = [
                float(kept[domain == index].sum() / max(np.sum(domain == index), 1))
                for index in range(1, data.domains)
            ]
        seconds = sum(outcome.seconds for outcome in outcomes)
        return figures | {
            "source_rows_trained": round(sum(outcome.source_rows for outcome in outcomes)),
            "training_seconds": seconds,
            "rows_per_second": sum(outcome.rows for outcome in outcomes) / seconds,
        }

    def evidence(self) -> Evidence:
        method, outcomes = self.method, self.trainer.outcomes
        return Evidence(
            method.name, self.test_outputs, outcomes, self.example_scores, method.threshold
        )

    def is_clearly_worse_than(self, other: Fitted) -> bool:
        """On validation: clearly worse in loss or in score, and no better in the other."""
        objective, rows, harms = self.method.objective, self.method.data.validation, []
        for metric in (objective.loss_metric, objective.score_metric):
            gap = objective.difference(
                metric, rows, self.validation_outputs, other.validation_outputs
            )
            harms.append((-gap.value if metric.higher_is_better else gap.value, gap.error))
        return all(harm >= 0 for harm, _ in harms) and any(h > CLEARLY * e for h, e in harms)
