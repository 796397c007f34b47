"""The target's rule, as far as a quick model can tell it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mgtl_tf.audit.evidence import FOLDS, Evidence
from mgtl_tf.audit.logistic import log_losses, ridge, small_fit

PENALTY = 5.0
WEIGHING_ROWS = 10_000


@dataclass(frozen=True)
class Model:
    """A ridge regression for each fold of the rows, trained on the others. So no row is judged by
    a model that has seen its label."""

    evidence: Evidence
    weights: np.ndarray  # [design's columns, folds × questions]

    @classmethod
    def fit(cls, evidence: Evidence, rows: np.ndarray) -> Model:
        counted = evidence.fold[rows, None] != np.arange(FOLDS).repeat(evidence.events.shape[1])
        events = np.tile(evidence.events[rows], FOLDS)
        return cls(evidence, ridge(evidence.design[rows], events, counted, PENALTY))

    def logits(self, blind_to: Collection[str | None] = ()) -> np.ndarray:
        """[rows, questions], without the terms of some columns."""
        evidence = self.evidence
        hidden = [evidence.blocks[name] for name in blind_to if name in evidence.blocks]
        if not hidden:
            return self._whole
        columns = np.unique(np.concatenate(hidden))
        return self._whole - self._own_fold(evidence.by_column[:, columns] @ self.weights[columns])

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._own_fold(self.evidence.design @ self.weights)

    def _own_fold(self, logits: np.ndarray) -> np.ndarray:
        return logits.reshape(len(logits), FOLDS, -1)[np.arange(len(logits)), self.evidence.fold]


@dataclass(frozen=True)
class Judge:
    """A weighted sum of two models: the target's, and that of the source rows that it trusts."""

    target: Model
    source: Model
    weighed_on: np.ndarray  # the rows that decide how much each model counts

    @classmethod
    def of(cls, evidence: Evidence) -> Judge:
        """It learns from the whole source, but a source that misleads cannot vouch for itself."""
        own = evidence.is_target
        return cls(Model.fit(evidence, own), Model.fit(evidence, ~own), own)

    @property
    def evidence(self) -> Evidence:
        return self.target.evidence

    def trusting(self, rows: np.ndarray) -> Judge:
        evidence = self.evidence
        some = rows & (np.cumsum(rows) <= WEIGHING_ROWS)
        return Judge(self.target, Model.fit(evidence, rows), evidence.is_target | some)

    def logits(self, blind_to: Collection[str | None] = ()) -> np.ndarray:
        """For every row of the evidence. A model that sees a column learns that column's faults,
        and then agrees with them: so a column is judged `blind_to` itself."""
        return self._logits(frozenset(blind_to).intersection(self.evidence.blocks))

    @cached_property
    def _logits(self) -> Callable[[frozenset], np.ndarray]:
        return lru_cache(4)(self._combined)

    def _combined(self, blind_to: frozenset) -> np.ndarray:
        parts = self.target.logits(blind_to), self.source.logits(blind_to)
        return _weighted(parts, self.evidence.events, self.weighed_on)

    def gain_over(self, other: Judge) -> float:
        """How much better it predicts the target's rows, in standard errors."""
        gains = other._target_losses - self._target_losses
        return gains.mean() / (gains.std() + 1e-9) * len(gains) ** 0.5

    @cached_property
    def source_effect(self) -> float:
        """The weight that the target's rows give the source's model, in standard errors."""
        events, parts, found = *self._on_target, []
        for question, answers in enumerate(events.T):
            weights, errors = small_fit(_columns(parts, question), answers)
            found.append(weights[-1] / errors[-1])
        return float(np.mean(found))

    @cached_property
    def _target_losses(self) -> np.ndarray:
        events, parts = self._on_target
        return log_losses(events, _weighted(parts, events, slice(None))).sum(1)

    @property
    def _on_target(self) -> tuple[np.ndarray, list[np.ndarray]]:
        own = self.evidence.is_target
        return self.evidence.events[own], [one.logits()[own] for one in (self.target, self.source)]


def _columns(parts: Sequence[np.ndarray], question: int) -> np.ndarray:
    return np.stack([np.ones(len(parts[0])), *(part[:, question] for part in parts)], 1)


def _weighted(parts: Sequence[np.ndarray], events: np.ndarray, rows: Any) -> np.ndarray:
    """The sum of the `parts`' logits that fits these `rows` best. None counts negatively."""
    found = []
    for question, answers in enumerate(events.T):
        columns = _columns(parts, question)
        weights, _ = small_fit(columns[rows], answers[rows])
        if weights[1:].min() < 0:
            columns = columns[:, np.r_[True, weights[1:] > 0]]
            weights, _ = small_fit(columns[rows], answers[rows])
        found.append(columns @ weights)
    return np.stack(found, 1)
