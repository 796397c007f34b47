"""What binary labels and classes share: a label is one of a few values, numbered from 0."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from mgtl_tf.data.io.tables import Chunk
from mgtl_tf.data.schema.column import Arbiter
from mgtl_tf.data.schema.labels import DROPPED, Labels, normal
from mgtl_tf.data.store.rows import TARGET, Rows
from mgtl_tf.objectives import metrics
from mgtl_tf.objectives.base import Objective
from mgtl_tf.objectives.metrics import ACCURACY, AUC, LOG_LOSS, Estimate, Metric

MAX_QUESTIONS = 3
LEAST_PROBABILITY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Categorical(Objective):
    labels: Labels
    rates: np.ndarray = field(default_factory=lambda: np.zeros(0), kw_only=True)  # [domain, class]

    metrics = AUC, ACCURACY, LOG_LOSS
    loss_metric = LOG_LOSS

    @abstractmethod
    def number_of(self, cell: str, origin: str) -> float:
        """The class of a label's cell; or NaN, or DROPPED."""

    @abstractmethod
    def likeliest(self, outputs: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def auc(self, rows: Rows, outputs: np.ndarray) -> Estimate: ...

    def parse(self, chunk: Chunk, arbiter: Arbiter | None, dropped: Counter[str]) -> np.ndarray:
        distinct, places = self.labels.coded(chunk)
        numbers = np.array([self.number_of(cell, chunk.origin) for cell in distinct], np.float32)
        for place in np.flatnonzero(numbers == DROPPED):
            dropped[repr(normal(distinct[place])[:60])] += int(np.sum(places == place))
        return numbers[places]

    def totals(self, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.bincount(label.astype(int), weight, max(self.outputs, 2))

    def adapted(self, totals: np.ndarray) -> Self:
        smoothed = totals + 0.5  # keeps each rate off 0 and 1
        return replace(self, rates=smoothed / smoothed.sum(1, keepdims=True))

    def varies(self, totals: np.ndarray) -> bool:
        return bool(np.count_nonzero(totals) > 1)

    def events(self, rows: Rows) -> np.ndarray:
        return (rows.label[:, None] == self._asked).astype(float)

    @property
    def event_names(self) -> Sequence[str]:
        return [repr(self.classes[one]) if self.classes else "positive" for one in self._asked]

    @property
    def _asked(self) -> list[int]:
        """The target's commonest classes. Of two, one says it all."""
        return np.argsort(-self.rates[TARGET])[:MAX_QUESTIONS].tolist() if self.outputs > 2 else [1]

    def estimate(self, metric: Metric, rows: Rows, outputs: np.ndarray) -> Estimate:
        if metric is AUC:
            return self.auc(rows, outputs)
        if metric is ACCURACY:
            return metrics.mean(self.likeliest(outputs) == rows.label, rows.weight)
        losses = self.row_losses(np.float64(self.observed(rows)), np.float64(outputs))
        return metrics.mean(np.asarray(losses), rows.weight)
