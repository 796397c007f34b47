"""Phases that several methods share."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import keras
import tensorflow as tf

from mgtl_tf.data.store import Rows
from mgtl_tf.methods.base import Batch, Fit, Logs, Method, Phase, for_each

POLISH_RATE = 0.3  # of the learning rate


def both(batch: Batch) -> Rows:
    return Rows.join(batch)


def selected(method: Method) -> Callable[[Batch], Rows]:
    """The target's rows, and the source's whose score is above the method's threshold."""

    def rows(batch: Batch) -> Rows:
        kept = tf.where(method.source_score(batch.source.ids) > method.threshold)[:, 0]
        return Rows.join([batch.source.take(kept), batch.target])

    return rows


def supervised(
    method: Method,
    name: str,
    *,
    source: bool = True,
    target: bool = True,
    rows: Callable[[Batch], Rows] = both,
    layers: Sequence[keras.Layer] | None = None,
    rate_factor: float = 1.0,
) -> Phase:
    """Trains `layers` of the model (by default all) on the `rows` of each batch."""
    optimizer = method.adam(*(layers or [method.model]), rate_factor=rate_factor)

    def step(batch: Batch) -> Logs:
        chosen = rows(batch)
        with tf.GradientTape() as tape:
            loss = method.model.loss(chosen)
        optimizer.minimize(tape, loss)
        return {"loss": loss, "source_rows": tf.size(chosen.label) - tf.size(batch.target.label)}

    schedule = method.recipe.schedule(method.data, source, target)
    episode = partial(for_each, step)
    return Phase(name, episode, schedule, [optimizer], method.validation)


def tuning(method: Method, name: str, layers: Sequence[keras.Layer] | None = None) -> Phase:
    """Carries on with the target alone, gently, and keeps the result only if it is better."""
    phase = supervised(method, name, source=False, layers=layers, rate_factor=POLISH_RATE)
    return replace(phase, may_keep_start=True)


def polish(method: Method, fit: Fit) -> None:
    """The recipe's last phase, for every method that trains on both domains at once."""
    if method.recipe.polish and method.data.target.weight:
        fit(tuning(method, f"{method.name}/polish"))
