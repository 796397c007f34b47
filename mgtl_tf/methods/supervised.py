"""Training that several methods share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Logs, Method, Phase, Setup, for_each
from mgtl_tf.models.transfer import TransferModel

COUNTED_ROWS = 100_000


def both(batch: Batch) -> Rows:
    return Rows.join(batch)


def source_as_target(batch: Batch) -> Rows:
    return batch.source.as_target()


def supervised(
    method: Method,
    name: str,
    *,
    source: bool = True,
    target: bool = True,
    rows: Callable[[Batch], Rows] = both,
    losses: Callable[[Rows], Logs] | None = None,
    layers: Sequence[keras.Layer] | None = None,
    rate_factor: float = 1.0,
) -> Phase:
    """Trains `layers` (by default the model) on the `rows` of each batch.

    `losses` gives logs, of which "loss" is minimised; by default that is the model's log loss.
    """
    optimizer = method.adam(*(layers or [method.model]), rate_factor=rate_factor)

    def step(batch: Batch) -> Logs:
        chosen = rows(batch)
        with tf.GradientTape() as tape:
            logs = losses(chosen) if losses else {"loss": method.model.loss(method.routed(chosen))}
        optimizer.minimize(tape, logs["loss"])
        return logs | {"source_rows": tf.size(chosen.label) - tf.size(batch.target.label)}

    schedule = method.recipe.schedule(method.data, source, target)
    return Phase(name, partial(for_each, step), schedule, [optimizer], validates=True)


def tuning(method: Method, name: str, layers: Sequence[keras.Layer] | None = None) -> Phase:
    """Carries on with the target alone, gently, and keeps the result only if it is better."""
    phase = supervised(method, name, source=False, layers=layers, rate_factor=0.3)
    return replace(phase, may_keep_start=True)


def first_look(method: Method, model: TransferModel) -> Phase:
    """Two epochs of plain training, for methods that work on a model's features."""
    phase = supervised(
        method,
        f"{method.name}/features",
        losses=lambda rows: {"loss": model.loss(method.routed(rows))},
        layers=[model],
    )
    steps = 2 * len(method.data.source) // phase.schedule.source_batch
    return replace(phase, predictor=model.predict).lasting(max(steps, 100))


class Restartable(Method):
    """A method that scores source rows, and trains a fresh model on those it keeps."""

    def __init__(self, setup: Setup, restarts: bool = True) -> None:
        super().__init__(setup)
        self._start = tuple(variable.numpy() for variable in self.model.variables if restarts)

    def restart(self) -> None:
        """Back to the first weights, with the embeddings' priors set for the rows now kept."""
        for variable, value in zip(self.model.variables, self._start, strict=True):
            variable.assign(value)
        source = self.data.source
        ids, _, _, domain = source.sample(COUNTED_ROWS)
        parts = (slice(start, start + 8192) for start in range(0, len(ids), 8192))
        kept = (
            np.concatenate([self.source_score(ids[p], domain[p]) for p in parts]) > self.threshold
        )
        size = len(source.id_counts)
        seen, used = (np.bincount(part.ravel(), minlength=size) for part in (ids, ids[kept]))
        share = np.where(seen > 0, used / np.maximum(seen, 1), kept.mean())
        self.model.embeddings.expect(self.data.target.id_counts + source.id_counts * share)

    def on_selected(self, name: str, keep_rate: float) -> Phase:
        """Batches are scanned larger, so that what is kept of them has the recipe's size."""

        def rows(batch: Batch) -> Rows:
            kept = tf.where(
                self.source_score(batch.source.ids, batch.source.domain) > self.threshold
            )[:, 0]
            return Rows.join([batch.source.take(kept), batch.target])

        phase, growth = supervised(self, name, rows=rows), 1 / max(keep_rate, 0.25)
        sizes = {
            "source_batch": round(phase.schedule.source_batch * growth),
            "target_batch": round(phase.schedule.target_batch * growth),
            "episode_length": math.ceil(phase.schedule.episode_length / growth),
            "episodes": math.ceil(phase.schedule.episodes * growth),
        }
        return replace(phase, schedule=replace(phase.schedule, **sizes))
