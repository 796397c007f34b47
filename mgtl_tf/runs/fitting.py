"""Trains one method on prepared data, and grades it."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.dataset import Data
from mgtl_tf.errors import UserError
from mgtl_tf.methods.base import Method, Setup
from mgtl_tf.methods.recipe import Recipe
from mgtl_tf.models.transfer import Networks
from mgtl_tf.report.evidence import Evidence
from mgtl_tf.training.distribution import Distribution
from mgtl_tf.training.loop import Trainer, compile_score
from mgtl_tf.training.metrics import Calibration, differences, evaluate
from mgtl_tf.training.summaries import Summaries

CLEARLY = 1.645  # standard errors: one-sided 95%


def build(kind: type[Method], networks: Networks, data: Data, seed: int) -> Method:
    if kind.needs_target_labels and not data.target.weight:
        raise UserError(f"The method {kind.name} needs labels, and the target's rows have none.")
    keras.utils.set_random_seed(seed)
    return kind(Setup(networks, data, Recipe()))  # type: ignore[call-arg]


def fit(
    method: Method,
    seed: int,
    summaries: Summaries | None = None,
    checkpoint: Path | None = None,
    distribution: Distribution | None = None,
) -> "Fitted":
    """`method` has to be built in the scope of `distribution`."""
    summaries = summaries or Summaries(None, quiet=True)
    trainer = Trainer(method, seed, summaries, checkpoint, distribution)
    trainer.train()
    return Fitted(method, trainer)


@dataclass
class Fitted:
    method: Method
    trainer: Trainer

    @cached_property
    def calibration(self) -> Calibration:
        rows = self.method.data.validation
        if not self.method.recipe.calibrate:
            return Calibration()
        return Calibration.fit(rows, self.trainer.scorer(self.method.predict)(rows.ids))

    def probability(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(self.calibration.apply(self.method.predict(ids)))

    def logits(self, ids: np.ndarray) -> np.ndarray:
        return self.calibration.apply(self.trainer.scorer(self.method.predict)(ids))

    @cached_property
    def validation_logits(self) -> np.ndarray:
        return self.logits(self.method.data.validation.ids)

    @cached_property
    def test_logits(self) -> np.ndarray:
        return self.logits(self.method.data.test.ids)

    def source_scores(self, ids: np.ndarray, domain: int = 1) -> np.ndarray:
        return compile_score(partial(self.method.source_score, domain=domain), ids.shape[1])(ids)

    @cached_property
    def example_scores(self) -> np.ndarray | None:
        """The score of each of the data's example source rows, if the method gives scores."""
        if not self.method.scores_source:
            return None
        rows = self.method.data.example_rows  # one source after another
        sources = np.unique(rows.domain).tolist()
        return np.concatenate([self.source_scores(rows.ids[rows.domain == d], d) for d in sources])

    def grades(self) -> dict[str, dict[str, float]]:
        data = self.method.data
        return {
            "validation": evaluate(data.validation, self.validation_logits),
            "test": evaluate(data.test, self.test_logits),
        }

    def effort(self) -> dict[str, Any]:
        """How much of the source was used, and how fast."""
        data, outcomes = self.method.data, self.trainer.outcomes
        rates = [outcome.best.keep_rate for outcome in outcomes if outcome.curve]
        figures: dict[str, Any] = {"keep_rate": max(rates, default=0.0)}
        if self.example_scores is not None:
            kept, domain = self.example_scores > self.method.threshold, data.example_rows.domain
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
            method.name, self.test_logits, outcomes, self.example_scores, method.threshold
        )

    def is_clearly_worse_than(self, other: "Fitted") -> bool:
        """On validation: clearly worse in AUC or in log loss, and no better in the other."""
        rows = self.method.data.validation
        gaps = differences(rows, self.validation_logits, other.validation_logits)
        harms = [(-gaps["auc"].value, gaps["auc"].error), gaps["logloss"]]
        return all(harm >= 0 for harm, _ in harms) and any(h > CLEARLY * e for h, e in harms)
