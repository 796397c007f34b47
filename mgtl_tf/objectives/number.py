"""An amount: a price, a rating, a duration."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import tensorflow as tf

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.column import FIXES, Arbiter, Column
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import DROPPED, Labels, normal
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.errors import UserError
from mgtl_tf.models.outputs import NumberOutput, Output
from mgtl_tf.objectives import metrics, ranking
from mgtl_tf.objectives.base import Objective
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.objectives.functions import only
from mgtl_tf.objectives.metrics import MAE, R2, RMSE, Estimate, Metric

FIX = "Mend the cell, list it in Labels.dropped, or pass --objective=classes."
OUTLYING = 4  # standard deviations
LEAST_NOISE = 1e-3  # as a share of the labels' variance


@dataclass(frozen=True)
class Number(Objective):
    """One output, in standard deviations from the mean, under squared error."""

    labels: Labels
    column: Column
    means: np.ndarray = field(default_factory=lambda: np.zeros(1, np.float32))  # by domain
    deviations: np.ndarray = field(default_factory=lambda: np.ones(1, np.float32))

    name = "number"
    metrics = RMSE, MAE, R2
    loss_metric = headline = RMSE
    score_metric = R2
    id_dropout = 0.2
    calibration_axes = "mean prediction", "mean label"

    @classmethod
    def of(
        cls, labels: Labels, target: Sequence[Chunk], drawn: Sequence[Drawn], columns: Columns
    ) -> Self:
        """The label is read as a number's column is, with its currency, unit and decimal mark."""
        usable = [
            one._replace(chunks=[chunk.where(~_listed(labels, chunk)) for chunk in one.chunks])
            for one in drawn
        ]
        return cls(labels, columns.column(labels.column, usable, "number"))

    def parse(self, chunk: Chunk, arbiter: Arbiter | None, dropped: Counter[str]) -> np.ndarray:
        listed, values = _listed(self.labels, chunk), np.full(len(chunk), DROPPED, np.float32)
        try:
            values[~listed] = self.column.read(chunk.where(~listed), arbiter)
        except UserError as error:
            raise UserError(str(error).replace(FIXES["number"], FIX)) from None
        if np.isinf(values[~listed]).any():
            raise UserError(f"{chunk.origin}: the label {self.column.name!r} is infinite. {FIX}")
        if listed.any():
            dropped["a value in Labels.dropped"] += int(listed.sum())
        return values

    def totals(self, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return weight @ label.astype(np.float64)[:, None] ** np.arange(3)

    def adapted(self, totals: np.ndarray) -> Self:
        """A domain whose labels are absent or constant takes the scale of all domains together."""
        usable = [one if self.varies(one) else totals.sum(0) for one in totals]
        means, deviations = np.array([_mean_and_deviation(one) for one in usable], np.float32).T
        return replace(self, means=means, deviations=deviations)

    def varies(self, totals: np.ndarray) -> bool:
        mean, deviation = _mean_and_deviation(totals)
        return bool(deviation > 1e-7 * abs(mean))

    def describe(self, totals: np.ndarray) -> str:
        return "mean {:.6g}, standard deviation {:.6g}".format(*_mean_and_deviation(totals))

    def usual_outputs(self, domain: int) -> np.ndarray:
        return np.zeros(1)

    def observed(self, rows: Rows) -> tf.Tensor:
        mean, deviation = (tf.gather(one, rows.domain) for one in (self.means, self.deviations))
        return ((rows.label - mean) / deviation)[:, None]

    def signals(self, rows: Rows) -> np.ndarray:
        return np.clip(self.observed(rows), -OUTLYING, OUTLYING)

    def expected(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def row_losses(self, observed: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor:
        return only((outputs - observed) ** 2) / 2

    def loss(self, rows: Rows, outputs: tf.Tensor) -> tf.Tensor:
        """½ log MSE: the log loss of a normal distribution as wide as the errors are. So a label
        with little noise outweighs the L2 penalty, as an easy binary one does."""
        return tf.math.log(2 * super().loss(rows, outputs) + LEAST_NOISE) / 2

    def noise(self, rows: Rows, outputs: np.ndarray) -> float:
        errors = np.square(self.observed(rows) - self.expected(outputs))[:, 0]
        return float(np.average(errors, weights=rows.weight)) + LEAST_NOISE

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        return np.float64(outputs[:, 0]) * self.deviations[TARGET] + self.means[TARGET]

    def estimate(self, metric: Metric, rows: Rows, outputs: np.ndarray) -> Estimate:
        errors = self.predictions(outputs) - rows.label
        if metric is MAE:
            return metrics.mean(np.abs(errors), rows.weight)
        squared = metrics.mean(errors**2, rows.weight)
        if metric is RMSE:
            root = squared.value**0.5
            return Estimate(root, squared.influence / (2 * root or 1))
        variance = _mean_and_deviation(self.totals(rows.label, rows.weight))[1] ** 2
        return Estimate(1 - squared.value / variance, -squared.influence / variance)

    def within_groups(
        self, groups: np.ndarray, rows: Rows, outputs: np.ndarray, k: int
    ) -> dict[str, np.ndarray]:
        gain = rows.label - min(rows.label.min(), 0)
        return {f"ndcg@{k}": ranking.ndcgs(groups, gain, outputs[:, 0], k)}

    def calibration_points(self, rows: Rows, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.predictions(outputs), rows.label

    def output_layer(self, calibration: Calibration) -> Output:
        slope = float(calibration.slope * self.deviations[TARGET])
        return NumberOutput(slope, self.predictions(calibration.shift[None]).tolist())

    def outputs_of(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        return (columns["prediction"][:, None] - self.means[TARGET]) / self.deviations[TARGET]


def _mean_and_deviation(totals: np.ndarray) -> tuple[float, float]:
    _, mean, square = totals / (totals[0] or 1)
    return float(mean), float(max(square - mean**2, 0) ** 0.5)


def _listed(labels: Labels, chunk: Chunk) -> np.ndarray:
    """Which rows have a value that is listed in `Labels.dropped`."""
    distinct, places = labels.coded(chunk if labels.dropped else chunk.take(np.arange(0)))
    if not labels.dropped:  # `coded` has still checked that the column is there
        return np.zeros(len(chunk), bool)
    listed = set(map(normal, labels.dropped))
    return np.array([normal(cell) in listed for cell in distinct], bool)[places]
