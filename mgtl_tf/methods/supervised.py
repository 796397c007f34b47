"""Training that several methods share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import keras
import numpy as np
import tensorflow as tf

from mgtl_tf.data.store.rows import Rows
from mgtl_tf.methods.base import Batch, Logs, Method, Phase, for_each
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

    `losses` gives logs, of which "loss" is minimised; by default that is the model's loss.
    """
    learner = method.learner(*(layers or [method.model]), rate_factor=rate_factor)

    def step(batch: Batch) -> Logs:
        chosen = rows(batch)
        with tf.GradientTape() as tape:
            logs = losses(chosen) if losses else {"loss": method.loss(chosen)}
        learner.minimize(tape, logs["loss"])
        return logs | {"source_rows": tf.size(chosen.label) - tf.size(batch.target.label)}

    schedule = method.recipe.schedule(method.data, source, target)
    return Phase(name, partial(for_each, step), schedule, [learner], validates=True)


def tuning(method: Method, name: str, layers: Sequence[keras.Layer] | None = None) -> Phase:
    """Carries on with the target alone, gently, and keeps the result only if it is better."""
    phase = supervised(method, name, source=False, layers=layers, rate_factor=0.3)
    return replace(phase, may_keep_start=True)


def first_look(method: Method, model: TransferModel) -> Phase:
    """Two epochs of plain training, for methods that work on a model's features."""
    phase = supervised(
        method,
        f"{method.name}/features",
        losses=lambda rows: {"loss": method.loss(rows, method.forward(rows, model))},
        layers=[model],
    )
    steps = 2 * len(method.data.source) // phase.schedule.source_batch
    return replace(phase, validated=model).limited_to(max(steps, 100))


def on_selected(method: Method, name: str, keep_rate: float) -> Phase:
    """Trains the model on the target and on the source rows that the method keeps."""

    phase = supervised(method, name, rows=lambda b: Rows.join([b.source.kept(), b.target]))
    schedule = method.recipe.for_selection(phase.schedule, keep_rate)
    return replace(phase, schedule=schedule, data=method.selected)


class Restart:
    """Calling it takes a method's model back to the weights that it has now, and tells its
    embeddings how often each id occurs in the rows that are then kept."""

    def __init__(self, method: Method) -> None:
        self.method, self.start = method, [variable.numpy() for variable in method.model.variables]

    def __call__(self) -> None:
        method, source = self.method, self.method.data.source
        for variable, value in zip(method.model.variables, self.start, strict=True):
            variable.assign(value)
        rows, size = source.sample(COUNTED_ROWS), len(source.id_counts)
        ids, kept = rows.ids, method.keep(method.source_scores(rows))
        seen, used = (np.bincount(part.ravel(), minlength=size) for part in (ids, ids[kept]))
        share = np.where(seen > 0, used / np.maximum(seen, 1), kept.mean())
        method.model.embeddings.set_counts(method.data.target.id_counts + source.id_counts * share)
