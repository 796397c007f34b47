"""The seam between what is predicted and everything else."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import tensorflow as tf

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.inference import Columns
from mgtl_tf.data.schema.labels import LabelReader, Labels, halves
from mgtl_tf.data.schema.sample import Drawn
from mgtl_tf.data.store.rows import Rows
from mgtl_tf.errors import UserError
from mgtl_tf.models.outputs import Output
from mgtl_tf.objectives.calibration import Calibration
from mgtl_tf.objectives.metrics import Estimate, Metric


class Objective(LabelReader):
    """A network gives `outputs` [rows, outputs]: logits, or a standardised number.

    `observed` and `expected` put a row's label and a network's outputs on one scale. The gradient
    of `row_losses` has to be their difference, as it is for log loss and for squared error.
    """

    name: ClassVar[str]  # the value of --objective
    metrics: ClassVar[Sequence[Metric]]
    loss_metric: ClassVar[Metric]  # stops training
    score_metric: ClassVar[Metric]  # is shown beside it, and is better when higher
    headline: ClassVar[Metric]  # ranks methods, and answers whether the source helped
    calibration_axes: ClassVar[tuple[str, str]]
    id_dropout: ClassVar[float] = 0.0  # the default of `Rec.id_dropout`
    classes: Sequence[str] = ()  # their names, if the outputs are named after them

    @classmethod
    @abstractmethod
    def of(
        cls, labels: Labels, target: Sequence[Chunk], drawn: Sequence[Drawn], columns: Columns
    ) -> Self:
        """From all of the `target`'s rows, and a sample that was `drawn` from every input."""

    @classmethod
    def for_run(
        cls, labels: Labels, drawn: Drawn, columns: Columns, classes: Sequence[str]
    ) -> Self:
        """To grade a finished run, which had these `classes`, on rows like the `drawn` ones."""
        return cls.of(labels, drawn.chunks, [drawn], columns)

    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def usual_outputs(self, domain: int) -> np.ndarray:
        """The best outputs that ignore the features. A head starts from these."""

    @abstractmethod
    def observed(self, rows: Rows) -> tf.Tensor:
        """Labels as [rows, outputs]."""

    @abstractmethod
    def expected(self, outputs: tf.Tensor) -> tf.Tensor:
        """The mean of `observed` that these outputs predict."""

    def events(self, rows: Rows) -> np.ndarray:
        """The labels as answers [rows, questions] to a few yes-or-no questions. The audit of the
        source needs no more, and no outlier can sway it. By default: is the label high?"""
        events = np.zeros((len(rows.label), 1))
        for domain in np.unique(rows.domain):  # each may have its own unit
            events[rows.domain == domain, 0] = halves(rows.label[rows.domain == domain])
        return events

    def signals(self, rows: Rows) -> np.ndarray:
        """The labels as a few numbers [rows, signals], to be averaged over an id's rows."""
        return self.events(rows)

    @property
    def event_names(self) -> Sequence[str]:
        """What a label is, if the answer to each question is yes."""
        return ["above the median"]

    @abstractmethod
    def row_losses(self, observed: tf.Tensor, outputs: tf.Tensor) -> tf.Tensor: ...

    def loss(self, rows: Rows, outputs: tf.Tensor) -> tf.Tensor:
        """The mean by the rows' weights, or 0 if those are all 0."""
        losses = self.row_losses(self.observed(rows), outputs)
        return tf.math.divide_no_nan(
            tf.reduce_sum(losses * rows.weight), tf.reduce_sum(rows.weight)
        )

    def noise(self, rows: Rows, outputs: np.ndarray) -> float:
        """What `row_losses` have to be divided by to be a negative log-likelihood."""
        return 1.0

    @abstractmethod
    def estimate(self, metric: Metric, rows: Rows, outputs: np.ndarray) -> Estimate: ...

    def evaluate(self, rows: Rows, outputs: np.ndarray) -> dict[str, float]:
        return {metric.name: self.estimate(metric, rows, outputs).value for metric in self.metrics}

    def difference(self, metric: Metric, rows: Rows, ours: Any, theirs: Any) -> Estimate:
        """The metric of `ours` less that of `theirs`."""
        return self.estimate(metric, rows, ours) - self.estimate(metric, rows, theirs)

    @abstractmethod
    def within_groups(
        self, groups: np.ndarray, rows: Rows, outputs: np.ndarray, k: int
    ) -> dict[str, np.ndarray]:
        """Those of `ranking.py`'s figures that suit this label, by name."""

    @abstractmethod
    def calibration_points(self, rows: Rows, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row, a prediction and what came of it. Their means should agree."""

    @abstractmethod
    def output_layer(self, calibration: Calibration) -> Output:
        """The layer from outputs to the columns that users get."""

    @abstractmethod
    def outputs_of(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Back from those columns to calibrated outputs."""

    def __post_init__(self) -> None:
        if self.labels.positive or self.labels.negative:
            raise UserError(
                f"Labels.positive and Labels.negative are for a binary label, not for "
                f"--objective={self.name}. Bind them to ()."
            )
