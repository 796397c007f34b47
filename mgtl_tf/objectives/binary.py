"""Yes or no: a click, a purchase, entailment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import tensorflow as tf
from scipy.special import expit, logit

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema import cells
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import DROPPED, Labels, normal
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.errors import UserError
from mgtl_tf.models.outputs import Output, ProbabilityOutput
from mgtl_tf.objectives import metrics, ranking
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.objectives.categorical import LEAST_PROBABILITY, Categorical
from mgtl_tf.objectives.functions import only, sigmoid, softplus
from mgtl_tf.objectives.metrics import AUC, Estimate

STANDARD = {
    **dict.fromkeys(["1", "true", "yes", "entailment", "entails"], 1.0),
    **dict.fromkeys(["0", "false", "no", "neutral"], 0.0),
    **dict.fromkeys(["contradiction", "-"], DROPPED),
}


@dataclass(frozen=True)
class Binary(Categorical):
    """One logit, under log loss."""

    name = "binary"
    score_metric = headline = AUC
    calibration_axes = "predicted rate", "observed rate"
    needs = "need both classes"

    def __post_init__(self) -> None:
        """This is the objective that `Labels.positive` and `Labels.negative` are for."""

    @classmethod
    def of(
        cls, labels: Labels, target: Sequence[Chunk], drawn: Sequence[Drawn], columns: Columns
    ) -> Self:
        """For a label with two values, naming one is enough, and -1 beside 1 needs no naming."""
        chunks = (chunk for one in drawn for chunk in one.chunks)
        found = {normal(cell) for chunk in chunks for cell in labels.coded(chunk)[0]}
        found -= {*cells.MISSING, *map(normal, labels.dropped)}
        if len(found) != 2 or labels.positive and labels.negative:
            return cls(labels)
        if labels.negative:
            return cls(replace(labels, positive=_the_other(found, labels.negative)))
        positive = labels.positive or ["1"] * ("-1" in found)
        return cls(replace(labels, negative=_the_other(found, positive)))

    @cached_property
    def _meanings(self) -> dict[str, float]:
        labels, meanings = self.labels, dict.fromkeys(cells.MISSING, np.nan) | STANDARD
        for values, meaning in (
            (labels.positive, 1),
            (labels.negative, 0),
            (labels.dropped, DROPPED),
        ):
            meanings |= dict.fromkeys(map(normal, values), meaning)
        return meanings

    def number_of(self, cell: str, origin: str) -> float:
        if (word := normal(cell)) not in self._meanings:
            raise UserError(
                f"{origin}: the label {self.labels.column!r} has the value {cell[:60]!r}. For a "
                "binary label, list it in Labels.positive, Labels.negative or Labels.dropped. "
                "Otherwise pass --objective=classes or --objective=number."
            )
        return self._meanings[word]

    def describe(self, totals: np.ndarray) -> str:
        return f"{totals[1] / totals.sum():.1%} positive"

    def if_constant(self, totals: np.ndarray) -> str:
        if totals[1]:
            return (
                "Every label is positive. A log of clicks alone needs negatives too, such as items "
                "that were shown and not clicked. If there are some, list them in Labels.negative."
            )
        return "Every label is negative. If some are not meant to be, list them in Labels.positive."

    def usual_outputs(self, domain: int) -> np.ndarray:
        return logit(self.rates[domain, 1:])

    def observed(self, rows: Rows) -> tf.Tensor:
        return rows.label[:, None]

    def expected(self, outputs: tf.Tensor) -> tf.Tensor:
        return sigmoid(outputs)

    def row_losses(self, observed: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return only(softplus(outputs) - observed * outputs)

    def likeliest(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0] > 0

    def auc(self, rows: Rows, outputs: np.ndarray) -> Estimate:
        return metrics.auc(rows.label, outputs[:, 0], rows.weight)

    def within_groups(
        self, groups: np.ndarray, rows: Rows, outputs: np.ndarray, k: int
    ) -> dict[str, np.ndarray]:
        return {
            "auc": ranking.group_aucs(groups, rows.label, outputs[:, 0], rows.weight),
            f"ndcg@{k}": ranking.ndcgs(groups, rows.label, outputs[:, 0], k),
        }

    def calibration_points(self, rows: Rows, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return expit(outputs[:, 0]), rows.label

    def output_layer(self, calibration: Calibration) -> Output:
        return ProbabilityOutput(calibration.slope, calibration.shift.tolist())

    def outputs_of(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        probability = columns["probability"].astype(np.float64)[:, None]
        return logit(probability.clip(LEAST_PROBABILITY, 1 - 2**-25))  # float32 rounds that to 1


def _the_other(found: set[str], named: Sequence[Any]) -> list[str]:
    others = found - set(map(normal, named))
    return list(others) if len(others) == 1 and STANDARD.get(min(others)) != DROPPED else []
